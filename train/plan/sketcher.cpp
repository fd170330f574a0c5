#include <map>
#include <set>

#include <lockstep/train/plan/micro_batch.h>
#include <lockstep/train/plan/rank_survey.h>
#include <lockstep/train/plan/sketcher.h>

namespace lockstep {
namespace {

// The least that `layout` needs on the rank on which `known` needs `need`, or 0 if that says nothing about
// it. ZeRO 2 and 3 shard more but have buckets in transit, and activations shrink no faster than a pass.
size_t least_need_beside(const Layout& layout, const Layout& known, MemoryNeed need) {
  const auto form = [](const Layout& of) {
    return std::tuple(of.parallel.tensor, of.parallel.pipeline, of.parallel.interleave, of.parallel.sequence,
                      of.recompute);
  };
  const int zero = layout.parallel.zero;
  const bool shards_more = known.parallel.zero == 1 && zero > 1;
  if (form(layout) != form(known) || (zero != known.parallel.zero && !shards_more)) return 0;
  if (shards_more) need.gradients /= layout.replicas();
  if (shards_more && zero == 3) need.weights /= layout.replicas();
  constexpr double kSureShare = 0.9;  // gaps and workspaces differ
  const double share =
      std::min(static_cast<double>(*layout.micro_batch) / static_cast<double>(*known.micro_batch), 1.0);
  need.activations = static_cast<size_t>(static_cast<double>(need.activations) * share * kSureShare);
  need.inputs = 0;
  return need.peak();
}

}  // namespace

bool Sketcher::is_hopeless(const Layout& layout) const {
  return std::ranges::any_of(too_large_, [&](const auto& known) {
    return least_need_beside(layout, known.first, known.second) > cluster_.hardware.memory_bytes;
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
  std::set<int> tight_ranks;
  std::unique_ptr<RankProgram> latest;
  for (int stage = 0; stage < layout.parallel.pipeline && (!latest || survey.fits()); ++stage) {
    if (latest && survey.add_alike(*latest, stage)) continue;
    latest = build(survey.rank_at(stage, 0, layout.parallel.tensor - 1), RankProgram::Sizes::typical);
    if (MemoryNeed::of(*latest, experiment_.config).peak() <= cluster_.hardware.memory_bytes / 100 * 97)
      continue;
    for (int in_group = 0; in_group < layout.parallel.tensor; ++in_group)
      tight_ranks.insert(
          {survey.rank_at(stage, 0, in_group), survey.rank_at(stage, layout.replicas() - 1, in_group)});
  }
  for (const int rank : tight_ranks) {
    if (survey.fits()) build(rank, RankProgram::Sizes::all);
  }
  if (survey.fits()) return survey.finish();
  too_large_.emplace_back(layout, survey.greatest_need());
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
