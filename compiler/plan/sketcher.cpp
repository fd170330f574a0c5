#include <map>
#include <numeric>
#include <set>

#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/plan/rank_survey.h>
#include <lockstep/compiler/plan/sketcher.h>

namespace lockstep {
namespace {

constexpr double kSureShare = 0.9;  // of activations, since gaps and workspaces differ

size_t sure_part(size_t bytes, double share) {
  return static_cast<size_t>(static_cast<double>(bytes) * std::min(share, 1.0) * kSureShare);
}

}  // namespace

// ZeRO 2 and 3 shard more but have buckets in transit, and activations shrink no faster than a pass.
size_t Sketcher::least_need_on_the_same_mesh(const Layout& layout, const Overflow& known) {
  const int zero = layout.parallel.zero;
  const bool shards_more = known.layout.parallel.zero == 1 && zero > 1;
  if (zero != known.layout.parallel.zero && !shards_more) return 0;
  MemoryNeed need = known.need;
  if (shards_more && layout.parallel.offload == Offload::all) return 0;
  if (shards_more) need.gradients /= layout.peers();
  if (shards_more && zero == 3) need.weights /= layout.peers();
  need.activations = sure_part(need.activations, static_cast<double>(*layout.micro_batch) /
                                                     static_cast<double>(*known.layout.micro_batch));
  need.inputs = 0;
  return need.peak();
}

// With more stages, the first has fewer layers, but it keeps their activations for as many more passes.
size_t Sketcher::least_need_with_more_stages(const Layout& layout, const Overflow& known) const {
  const std::vector<int>& blocks = known.blocks_by_chunk;
  if (known.stage > 0 || blocks.size() == 1 || layout.parallel.interleave > 1 || !experiment_.train_format)
    return 0;
  const auto rows_in_flight = [&](const Layout& of) {
    return static_cast<double>(std::min(of.parallel.pipeline * *of.micro_batch,
                                        ceil_div(experiment_.samples_in_a_step(), of.replicas())));
  };
  const int all = std::reduce(blocks.begin(), blocks.end());
  const int fewest = all / layout.parallel.pipeline;
  const double share = fewest * rows_in_flight(layout) / (blocks[0] * rows_in_flight(known.layout));
  return sure_part(known.need.activations, share) + known.need.reserve +
         sure_part(least_memory(experiment_, layout),
                   static_cast<double>(fewest * layout.parallel.pipeline) / all);
}

bool Sketcher::is_hopeless(const Layout& layout) const {
  const auto form = [](const Layout& of) {
    return std::tuple(of.parallel.tensor, of.parallel.expert, of.parallel.context, of.parallel.offload,
                      of.parallel.interleave, of.parallel.sequence, of.recompute);
  };
  return std::ranges::any_of(too_large_, [&](const Overflow& known) {
    const int more_stages = layout.parallel.pipeline - known.layout.parallel.pipeline;
    if (form(layout) != form(known.layout) || more_stages < 0) return false;
    return (more_stages == 0 ? least_need_on_the_same_mesh(layout, known)
                             : least_need_with_more_stages(layout, known)) > cluster_.hardware.memory_bytes;
  });
}

std::optional<JobPlan> Sketcher::sketch_as_given(const Layout& layout) {
  if (is_hopeless(layout)) return std::nullopt;
  RankSurvey survey(experiment_, layout, cluster_);
  const auto build = [&](int rank, RankProgram::Sizes sizes) {
    ++programs_built_;
    return survey.add(rank, sizes);
  };

  // Where shares are uneven, the last rank of a tensor group has a large one. Other ranks, and other sizes of
  // pass, can still need a little more, which matters only if room is tight.
  const auto peak_of = [&](const RankProgram& program) {
    return MemoryNeed::of(program, experiment_.config).peak();
  };
  const int last = layout.parallel.tensor - 1;
  std::map<int, size_t> tight_stages;  // with their peaks
  std::unique_ptr<RankProgram> latest;
  for (int stage = 0; stage < layout.parallel.pipeline && (!latest || survey.fits()); ++stage) {
    if (latest && survey.add_alike(*latest, stage)) continue;
    latest = build(survey.rank_at(stage, 0, last), RankProgram::Sizes::typical);
    if (peak_of(*latest) > cluster_.hardware.memory_bytes / 100 * 97) tight_stages[stage] = peak_of(*latest);
  }
  for (const auto& [stage, peak] : tight_stages) {
    // If the first of a tensor group needs just what its last does, the shares are even.
    const int opposite = survey.rank_at(stage, layout.peers() - 1, 0);
    if (!survey.fits() || peak_of(*build(opposite, RankProgram::Sizes::all)) == peak) continue;
    std::set<int> others;
    for (int in_group = 0; in_group <= last; ++in_group)
      others.insert(
          {survey.rank_at(stage, 0, in_group), survey.rank_at(stage, layout.peers() - 1, in_group)});
    others.erase(opposite);
    for (const int rank : others) {
      if (survey.fits()) build(rank, RankProgram::Sizes::all);
    }
  }
  if (survey.fits()) return survey.finish();
  const JobPlan& partial = survey.so_far();
  too_large_.push_back(
      {layout, partial.memory, layout.mesh(partial.fullest_rank).pipeline.index, partial.blocks_by_chunk});
  return std::nullopt;
}

std::optional<JobPlan> Sketcher::try_layout(const Layout& layout) {
  if (layout.parallel.tensor > 1 && !experiment_.model.is_tensor_parallel) return std::nullopt;
  if (least_memory(experiment_, layout) > cluster_.hardware.memory_bytes) return std::nullopt;
  std::map<int64_t, std::optional<JobPlan>> by_micro_batch;
  const auto plan_for = [&](const Layout& tried) -> const std::optional<JobPlan>& {
    const auto [known, is_new] = by_micro_batch.try_emplace(*tried.micro_batch);
    if (is_new) known->second = sketch_as_given(tried);
    return known->second;
  };
  const auto fits = [&](const Layout& tried) { return plan_for(tried).has_value(); };
  try {
    return plan_for(with_micro_batch(layout, experiment_, cluster_.hardware.target.kind, fits));
  } catch (const Error& error) {
    if (error.category != Category::config) throw;
    return std::nullopt;
  }
}

}  // namespace lockstep
