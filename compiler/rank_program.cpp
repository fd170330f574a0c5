#include <cmath>
#include <map>

#include <lockstep/compiler/pipeline_split.h>
#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/tensor_parallel.h>
#include <lockstep/experiment/batch/model_checks.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep {
namespace {

LayerOptions options_on_rank(const Experiment& experiment, const Mesh& mesh, const Target& target) {
  LayerOptions options = experiment.layer_options();
  options.tensor = mesh.tensor;
  options.data = mesh.data;
  options.context = mesh.context;
  options.expert = mesh.expert;
  // Enough tokens to keep the head's products near their best rate. More would only take memory.
  options.loss_chunk_rows = target.kind == DeviceKind::cuda ? 4096 : 512;
  return options;
}

void refuse_accumulation(const Experiment& experiment, const Layout& layout) {
  const int64_t share = ceil_div(experiment.samples_in_a_step(), layout.replicas());
  if (!experiment.needs_one_pass() || layout.micro_batch >= share) return;
  experiment.config.settings.section("train").refuse(
      "micro_batch_size",
      fmt::format("{} couples the samples of a pass, so passes of fewer than a replica's {} would change the "
                  "result. To accept that, set train.allow_accumulation=true",
                  experiment.coupling->cause, share));
}

// A context group shares out the tokens of a packed pass, so it takes what packing takes.
void check_tokens_can_be_shared(const Experiment& experiment, const SampleFormat& format) {
  const Settings keys = experiment.config.settings.section("parallel");
  if (!format.has_token_targets()) keys.refuse("context", "only a language model's tokens can be shared");
  if (const std::optional<std::string> obstacle = find_need_for_padding(experiment, format))
    keys.refuse("context", "this model's tokens cannot be shared: " + *obstacle);
}

void check_bits_can_be_kept(const Experiment& experiment, const Layout& layout) {
  const Settings train = experiment.config.settings.section("train");
  if (experiment.coupling)
    train.refuse("bitwise", fmt::format("{} couples the samples that the replicas have at one time",
                                        experiment.coupling->cause));
  if (layout.parallel.context > 1 || layout.parallel.expert > 1)
    train.refuse("bitwise", "under parallel.context and parallel.expert, several ranks sum one pass");
  if (experiment.config.cuda.cudnn_dropout)
    train.refuse("bitwise", "cuda.cudnn_dropout draws masks by the layout");
}

StateTable states_for(Offload offload) {
  StateTable states;
  if (offload != Offload::none) states.keep_on_host(State::Use::optimizer);
  if (offload != Offload::all) return states;
  states.keep_on_host(State::Use::weights);
  states.keep_on_host(State::Use::gradients);
  return states;
}

// The program grows with the chunks of the loss and with the calls, so sizes that no device could run are
// refused before it is built.
void check_size(const BatchSplit& split, const SampleFormat& format) {
  constexpr int64_t kMostTokens = int64_t{1} << 20;
  const int64_t length = tokens_in(format);
  const int64_t rows = split.micro_rows();
  if (constexpr int64_t kMostNumbers = INT32_MAX;
      rows * format.inputs.elements() > kMostNumbers && length == 0) {
    fail(Category::config,
         "a pass of {} samples has {} numbers, and the limit is {}\nLower train.micro_batch_size, or use "
         "more ranks.",
         rows, rows * format.inputs.elements(), kMostNumbers);
  }
  if (rows * length > kMostTokens) {
    fail(Category::config,
         "a pass of {} samples has {} tokens, and the limit is {}\nLower train.micro_batch_size or "
         "data.seq_len.",
         rows, rows * length, kMostTokens);
  }
  if (split.padded_passes() > kMostPasses) {
    fail(Category::config,
         "a step has {} micro-batches on a rank, and the limit is {}\nLower train.batch_size, or use more "
         "ranks.",
         split.padded_passes(), kMostPasses);
  }
}

// The calls of a batch that is like the data set.
void list_typical_calls(BatchRoutine& routine, const RowStatistics& rows) {
  const BatchShare& share = routine.typical;
  const double filled =
      static_cast<double>(share.tokens) / static_cast<double>(std::max<int64_t>(share.computed_tokens, 1));
  std::vector<BatchRoutine::Work> passes;
  passes.reserve(share.passes.size());
  for (const Pass& pass : share.passes) {
    const auto room = static_cast<double>(routine.split.sizes()[pass.size].tokens);
    passes.push_back({pass.size, static_cast<int32_t>(room * filled * rows.target_share)});
  }
  routine.list_calls(passes, routine.calls);
}

// Equal for tasks that have the same graph: "last backward of chunk 2".
std::string section_name(const StagePlan::Item& item, const PassContext& c, int zero, bool has_side_terms) {
  const int chunk = item.task.chunk;
  std::string name = c.trains ? "" : "evaluation ";
  name += chunk == 0 && c.chunk.is_last
              ? "pass"
              : fmt::format("{} of chunk {}", c.is_backward ? "backward" : "forward", chunk);
  if (item.kind == StagePlan::Item::Kind::receive) return "receiving for the " + name;
  if (item.kind == StagePlan::Item::Kind::send) return "sending from the " + name;

  const bool has_replicas = c.mesh.peers.size() > 1;
  const bool first_differs =
      c.is_backward || c.chunk.is_last || has_side_terms || (has_replicas && (zero == 1 || zero == 2));
  const bool is_last = c.is_backward && has_replicas && c.accumulation.is_last;
  if (first_differs && c.accumulation.is_first) return (is_last ? "only " : "first ") + name;
  return is_last ? "last " + name : name;
}

}  // namespace

RankProgram::RankProgram(const Experiment& experiment, const Layout& layout, int rank, const Target& target,
                         Sizes sizes)
    : experiment_(experiment),
      layout_(layout),
      mesh_(layout.mesh(rank)),
      target_(target),
      sizes_(sizes),
      states_(states_for(layout.parallel.offload)),
      blueprint_{.options = options_on_rank(experiment, mesh_, target)},
      model_(build_model(experiment.config.model, blueprint_)),
      objective_(*model_, experiment.config.loss, blueprint_),
      slot_(states_.add("saved activations", {.shape = {0}}, State::Use::activations)) {
  if (layout.is_bitwise) check_bits_can_be_kept(experiment, layout);
  refuse_accumulation(experiment, layout);
  if (experiment.config.trains_in_fp8 && experiment.train_format && !has_fp8(target)) {
    experiment.config.settings.refuse(
        "precision",
        fmt::format("it needs sm_89 or later, and this GPU is sm_{}", target.compute_capability));
  }
  if (layout.parallel.expert > 1 && experiment.model.experts() == 0)
    experiment.config.settings.section("parallel").refuse("expert", "this model has no experts");
  if (experiment.train_format) {
    const SampleFormat& format = *experiment.train_format;
    step_ = build(split_of(experiment.config.train.batch_size, layout.micro_batch.value(), format,
                           experiment.train_rows, experiment.coupling.has_value()),
                  format, experiment.train_rows, Purpose::train);
    add_update();
  }
  if (experiment.eval_format) {
    evaluation_ = build(evaluation_split(), *experiment.eval_format, experiment.eval_rows,
                        step_ ? Purpose::evaluate : experiment.purpose);
  }
  if (step_ && evaluation_ && experiment.config.optimizer.ema_decay) {
    Graph swap;
    optimizer_->record_swap(swap);
    swap_ = {add(std::move(swap), "swap with the average")};
  }
  program_.states = states_.states();
  plan_memory(program_);
}

int RankProgram::add(Graph graph, std::string name, int slices) {
  constexpr size_t kBucketsInTransit = 16;
  if (layout_.is_bitwise && target_.kind == DeviceKind::cpu)
    graph = ignore_threads(std::move(graph), target_.threads);
  return add_section(program_, std::move(graph), std::move(name), target_,
                     {states_.states(), kBucketsInTransit * layout_.parallel.bucket_bytes}, slices,
                     layout_.keeps_ops_apart);
}

void RankProgram::verify() const {
  for (const Routine& calls : trials()) verify_memory(program_, calls);
  if (swap_) verify_memory(program_, {*swap_});
}

std::vector<Routine> RankProgram::trials() const {
  std::vector<Routine> all;
  for (const BatchRoutine* routine : routines())
    std::ranges::move(routine->trial_calls(mesh_.data.index), std::back_inserter(all));
  return all;
}

std::vector<const BatchRoutine*> RankProgram::routines() const {
  std::vector<const BatchRoutine*> present;
  if (step_) present.push_back(&*step_);
  if (evaluation_) present.push_back(&*evaluation_);
  return present;
}

BatchSplit RankProgram::split_of(int64_t global_rows, int64_t limit, const SampleFormat& format,
                                 const RowStatistics& rows, bool is_coupled) const {
  BatchSplit::Options options{global_rows, limit, mesh_.data, tokens_in(format), is_coupled};
  options.is_bitwise = layout_.is_bitwise;
  constexpr double kFull = 0.99;  // measuring costs every rank a read of the global batch
  const int sharers = mesh_.context.size();
  if (rows.real_share < kFull || sharers > 1) options.measures = experiment_.row_end();
  if (sharers > 1) check_tokens_can_be_shared(experiment_, format);
  if (sharers == 1 && !experiment_.packs(rows)) return BatchSplit(options);

  const int64_t most_rows = EvenPasses(global_rows, limit, options.planned_replicas()).rows;
  PackingRules& rules =
      options.packing.emplace(PackingRules::for_device(target_.kind, most_rows * tokens_in(format)));
  constexpr int64_t kAlignedTokens = 8;
  for (int64_t& capacity : rules.capacities) capacity = round_up(capacity, kAlignedTokens * sharers);
  rules.capacities.erase(std::ranges::unique(rules.capacities).begin(), rules.capacities.end());
  const int stages = mesh_.pipeline.size();
  if (stages > 1) rules.wanted_passes = kPassesToFillAStage * stages;
  // From ZeRO 2 on, replicas meet in every pass. A stage meets its neighbours between its replicas' meetings.
  const bool meet_in_passes = options.planned_replicas() > 1 && layout_.parallel.zero >= 2;
  rules.same_size = mesh_.expert.size();
  rules.same_count = meet_in_passes || stages > 1 || rules.same_size > 1;
  if (meet_in_passes) rules.overhead *= 4;
  return BatchSplit(options);
}

// A pass is no larger than a training pass, whose memory it reuses. A pipeline takes enough of them at once
// to fill it. If the result depends on which samples meet, the batches are those of training.
BatchSplit RankProgram::evaluation_split() const {
  const SampleFormat& format = *experiment_.eval_format;
  const RowStatistics& statistics = experiment_.eval_rows;
  const int64_t limit = layout_.micro_batch.value();
  if (experiment_.coupling && experiment_.coupling->in_evaluation)
    return split_of(experiment_.samples_in_a_step(), limit, format, statistics, /*is_coupled=*/true);
  int64_t rows =
      EvenPasses(experiment_.samples_in_a_step(), limit, layout_.is_bitwise ? 1 : mesh_.data.size()).rows;
  if (step_)
    rows = std::clamp<int64_t>(rows * size_in_tokens(*experiment_.train_format) / size_in_tokens(format), 1,
                               rows);
  if (layout_.is_bitwise)
    return split_of(experiment_.samples_in_a_step(), rows, format, statistics, /*is_coupled=*/false);
  const int64_t rows_a_pass = rows * mesh_.data.size();
  int64_t passes = mesh_.pipeline.size() == 1 ? 1 : kPassesToFillAStage * mesh_.pipeline.size();
  // Several full passes, beside which the rest of a packed batch matters little.
  if (experiment_.packs(statistics))
    passes = std::min(std::llround(static_cast<double>(std::max<int64_t>(passes, 4)) / statistics.real_share),
                      4096LL);
  if (experiment_.eval_data)
    passes = std::min(passes, ceil_div(experiment_.eval_data->samples(), rows_a_pass));
  return split_of(passes * rows_a_pass, rows, format, statistics, /*is_coupled=*/false);
}

void RankProgram::add_weights(const Graph& model, const PipelineSplit& split) {
  const ParallelConfig& parallel = layout_.parallel;
  weights_ =
      WeightLayout::of(blueprint_.parameters, split.uses_on(mesh_.pipeline),
                       experiment_.train_format ? WeightLayout::Use::training : WeightLayout::Use::evaluation,
                       {experiment_.config.precision, parallel.zero, parallel.bucket_bytes,
                        /*is_frozen=*/false, layout_.is_bitwise},
                       mesh_, states_);
  blocks_by_chunk_ = split.blocks_by_chunk;
  for (const Chunk& chunk : split.chunks) chunk_sizes_.push_back(ChunkSize::of(chunk, model));
}

void RankProgram::sum_side_terms(Graph& update) {
  const ModuleScope inside(update, "the side terms");
  const StateRef own = std::exchange(step_->side_sums, states_.add("side terms", step_->side_sums.spec));
  const Tensor sums(update, step_->side_sums);
  reports_side_terms() ? copy_into(sums, {update, own}) : fill_with_zeros(sums);
  sum_in_place(sums, mesh_.everyone);

  const ParameterStore& statistics = weights_->statistics;
  for (const auto& [words, statistic, revise] : step_->side_terms.loads) {
    const auto& place = statistic ? statistics.place_of(*statistic) : std::nullopt;
    if (!place) continue;
    const Tensor value(
        update, statistics.master().part(statistics.buckets()[place->bucket], {place->first, words.count}));
    copy_into(value, revise(value, sums.part(words.first, {words.count})));
  }
}

void RankProgram::add_update() {
  Graph update;
  if (!step_->side_terms.names.empty())
    sum_side_terms(update);  // first, so that a skipped step undoes its work
  optimizer_->record_update({update, step_->inputs[0].learning_rate()}, {update, step_->inputs[0].limits()},
                            reports_totals() ? Tensor(update, step_->totals.part(0, {2})) : Tensor(), mesh_);
  step_->update = {add(std::move(update), "update")};
  step_->calls.push_back(*step_->update);
}

void RankProgram::add_optimizer(int64_t nominal_targets) {
  const Config& config = experiment_.config;
  const int64_t max_skipped = config.faults.on_nonfinite == OnNonfinite::skip ? config.faults.max_skipped : 0;
  optimizer_.emplace(config.optimizer, Optimizer::Options{nominal_targets, narrow<int32_t>(max_skipped)},
                     weights_->trained, weights_->statistics, states_);
}

BatchRoutine RankProgram::build(BatchSplit split, const SampleFormat& format, const RowStatistics& rows,
                                Purpose purpose) {
  check_size(split, format);
  const ParallelConfig& parallel = layout_.parallel;
  const bool link_is_free = parallel.tensor * parallel.context * parallel.expert == 1 && parallel.zero < 2;
  BatchRoutine routine(std::move(split), {parallel.pipeline, parallel.interleave, 1, link_is_free},
                       mesh_.pipeline.index, purpose == Purpose::train);
  const int64_t samples = routine.split.global_rows();
  routine.typical = routine.split.share_out(samples, rows.typical_batch(samples));

  // Moving the tokens that carry a loss together costs two passes over one activation.
  constexpr double kShareWorthSkipping = 0.95;
  MicroBatch::Options options{format, experiment_.document_end};
  options.context = mesh_.context;
  if (const size_t sources = experiment_.config.data.mixture.size();
      purpose == Purpose::train && format.packs_into_one())
    options.sources = narrow<int>(sources);
  options.short_length = experiment_.model.traits.short_length;
  options.unplaced_token = experiment_.model.traits.unplaced_token;
  if (routine.split.packing()) {
    const auto longest = narrow<int32_t>(format.inputs.columns());
    options.packing = {longest, rows.typical_length > 0 ? rows.typical_length : longest};
  }
  options.skips_unscored =
      purpose != Purpose::predict && objective_.has_chunked_head() &&
      rows.target_share * (routine.split.packing() ? 1 : rows.real_share) < kShareWorthSkipping;
  const int state = states_.add("batch", {DType::i32, {0}}).state;
  for (const PassSize& size : routine.split.sizes())
    states_.reserve_slots(state, routine.slots(),
                          routine.inputs.emplace_back(size, options, state).whole().spec.bytes());

  // The largest comes first, and the others' predictions take a part of its room.
  const int largest = narrow<int>(routine.inputs.size()) - 1;
  for (int size = largest; size >= 0; --size) {
    if (sizes_ == Sizes::all || size == largest ||
        std::ranges::count(routine.typical.passes, size, &Pass::size) > 0)
      add_sections(routine, size, format, purpose);
  }
  list_typical_calls(routine, rows);
  return routine;
}

Graph RankProgram::record_model(Recording& recording, BatchRoutine& routine, int size, Purpose purpose,
                                int64_t& nominal_weight) {
  const MicroBatch& input = routine.inputs[size];
  Graph& graph = recording.graph;
  const Batch batch = input.enter(recording, blueprint_.options.precision, purpose == Purpose::train);
  if (purpose == Purpose::predict) {
    const Tensor result = objective_.record_predictions(batch);
    const StateRef home = routine.predictions.empty()
                              ? states_.add("predictions", {DType::f32, result.shape()})
                              : routine.predictions.back().part(0, result.shape());
    routine.predictions.insert(routine.predictions.begin(), home);
    copy_into({graph, home}, result);
  } else {
    const PassSums sums =
        objective_.record(batch, {graph, input.target_count()}, purpose == Purpose::evaluate);
    graph.result = sums.loss.id();
    graph.counts = {sums.weight.id()};  // in the order of Totals
    if (sums.correct) graph.counts.insert(graph.counts.end(), {sums.correct.id(), sums.judged.id()});
    nominal_weight = sums.nominal_weight;
  }
  if (routine.totals.state < 0) {
    routine.side_terms = recording.side_terms;
    const int64_t terms = std::ssize(routine.side_terms.names);
    routine.totals = states_.add("totals", {DType::f32, {Totals::kWords + terms}});
    routine.side_sums = routine.totals.part(Totals::kWords, {terms});
  }
  return std::move(graph);
}

// A CPU moves its own collectives, so it has nothing to hide them behind.
int RankProgram::slices_for(const Graph& model) const {
  constexpr int64_t kRowsForFullRate = 2048;
  const ParallelConfig& parallel = layout_.parallel;
  return choose_slices(model, mesh_.tensor, parallel.sequence,
                       parallel.slices.value_or(target_.kind == DeviceKind::cuda ? 4 : 1),
                       parallel.slices ? 1 : kRowsForFullRate);
}

void RankProgram::add_sections(BatchRoutine& routine, int size, const SampleFormat& format, Purpose purpose) {
  activity::beat();
  PassContext context{mesh_, purpose == Purpose::train, layout_.parallel.sequence, layout_.recompute};
  Recording recording(blueprint_, states_, constants_);
  int64_t nominal_weight = 0;
  Graph model = record_model(recording, routine, size, purpose, nominal_weight);
  context.is_bitwise = layout_.is_bitwise;
  context.in_fp8 = context.trains && experiment_.config.trains_in_fp8;
  context.slices = slices_for(model);
  model = model_passes(std::move(model), context);
  const PipelineSplit split(model, blueprint_.parameters, routine.last_chunk() + 1);
  if (!weights_) add_weights(model, split);
  if (context.trains && !optimizer_) {
    const bool is_one_sample = routine.split.packing() && format.packs_into_one();
    add_optimizer(routine.split.global_rows() * (is_one_sample ? format.target_words() : nominal_weight));
  }
  context.weights = &*weights_;
  context.optimizer = context.trains ? &*optimizer_ : nullptr;
  context.totals = routine.totals;
  add_chunk_sections(routine, size, model, split, context);
}

void RankProgram::add_chunk_sections(BatchRoutine& routine, int size, const Graph& model,
                                     const PipelineSplit& split, PassContext context) {
  const auto enter_chunk = [&](int index) {
    context.chunk = split.chunks[index];
    context.slot = {model, context.chunk, slot_.state};
  };
  std::map<int, Graph> chunks;
  for (int index = mesh_.pipeline.index; index <= routine.last_chunk(); index += mesh_.pipeline.size()) {
    enter_chunk(index);
    chunks[index] = chunk_passes(model, context);
    states_.reserve_slots(slot_.state, routine.slots(), context.slot.bytes_for(chunks[index]));
  }

  const std::vector<PassSize>& sizes = routine.split.sizes();
  const std::optional<PackingRules>& packing = routine.split.packing();
  std::string suffix;
  if (sizes.size() > 1)
    suffix =
        packing ? fmt::format(", {} tokens", sizes[size].tokens) : fmt::format(", {} rows", sizes[size].rows);
  std::map<std::string, int> sections;
  for (const std::vector<BatchRoutine::Work>& passes : routine.trials(0)) {
    for (const BatchRoutine::Task& task : routine.tasks_of(passes)) {
      if (task.size != size) continue;
      const Graph& chunk = chunks.at(task.item.task.chunk);
      const bool computes = task.item.kind == StagePlan::Item::Kind::compute;
      enter_chunk(task.item.task.chunk);
      context.is_backward = task.item.task.is_backward;
      context.accumulation = task.accumulation;
      if (computes && context.trains && context.chunk.is_last && !context.is_backward)
        continue;  // backward does it
      const auto [section, is_new] = sections.try_emplace(
          section_name(task.item, context, layout_.parallel.zero, !chunk.side_terms.empty()));
      if (is_new) {
        Graph graph =
            computes ? section_passes(chunk, context) : context.slot.transfer(task.item, mesh_.pipeline);
        section->second = add(std::move(graph), section->first + suffix, context.slices);
        program_.sections[section->second].only_transfers = !computes;
      }
      routine.set_section(task, section->second);

      // A step's first kernels are timed. Replicas' packed passes differ in size, so their times are scaled.
      const bool opens = task.accumulation.is_first && computes &&
                         task.item.task.chunk == mesh_.pipeline.index &&
                         task.item.task.is_backward == (task.item.task.chunk == routine.last_chunk());
      if (!context.trains || !opens) continue;
      const int64_t overhead = packing ? packing->overhead : 0;
      program_.sections[section->second].pace_factor = static_cast<double>(sizes.back().amount() + overhead) /
                                                       static_cast<double>(sizes[size].amount() + overhead);
    }
  }
}

}  // namespace lockstep
