#include <cmath>
#include <map>

#include <lockstep/compiler/chunk_program.h>
#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/memory_planner.h>
#include <lockstep/core/verify/memory.h>

namespace lockstep {
namespace {

LayerOptions options_on_rank(const Experiment& experiment, const Mesh& mesh, const Target& target) {
  LayerOptions options = experiment.layer_options();
  options.tensor = mesh.tensor;
  options.data = mesh.data;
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

}  // namespace

RankProgram::RankProgram(const Experiment& experiment, const Layout& layout, int rank, const Target& target,
                         Sizes sizes)
    : experiment_(experiment),
      layout_(layout),
      mesh_(layout.mesh(rank)),
      target_(target),
      sizes_(sizes),
      blueprint_{.options = options_on_rank(experiment, mesh_, target),
                 .recording = {.states = &states_, .constants = &constants_}},
      model_(build_model(experiment.config.model, blueprint_)),
      objective_(*model_, experiment.config.loss, blueprint_),
      totals_(states_.add("totals", {DType::f32, {sizeof(Totals) / sizeof(float)}})),
      slot_(states_.add("saved activations", {.shape = {0}}, State::Use::activations)) {
  refuse_accumulation(experiment, layout);
  if (experiment.train_format) {
    const SampleFormat& format = *experiment.train_format;
    step_ = build(split_of(experiment.config.train.batch_size, layout.micro_batch.value(), format,
                           experiment.train_rows, experiment.coupling.has_value()),
                  format, experiment.train_rows, Purpose::train);
    Graph update;
    optimizer_->record_update({update, step_->inputs[0].learning_rate()},
                              reports_totals() ? Tensor(update, totals_.part(0, {2})) : Tensor(), mesh_);
    step_->update = {add_section(update, "update")};
    step_->calls.push_back(*step_->update);
  }
  if (experiment.eval_format) {
    evaluation_ = build(evaluation_split(), *experiment.eval_format, experiment.eval_rows,
                        step_ ? Purpose::evaluate : experiment.purpose);
  }
  if (step_ && evaluation_ && experiment.config.optimizer.ema_decay) {
    Graph swap;
    optimizer_->record_swap(swap);
    swap_ = {add_section(swap, "swap with the average")};
  }
  program_.states = states_.states();
  plan_memory(program_);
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
  constexpr double kFull = 0.99;  // measuring costs every rank a read of the global batch
  if (rows.real_share < kFull) options.measures = experiment_.row_end();
  if (!experiment_.packs(rows)) return BatchSplit(options);

  const int64_t most_rows = EvenPasses(global_rows, limit, mesh_.data.size()).rows;
  PackingRules& rules =
      options.packing.emplace(PackingRules::for_device(target_.kind, most_rows * tokens_in(format)));
  const int stages = mesh_.pipeline.size();
  if (stages > 1) rules.wanted_passes = kPassesToFillAStage * stages;
  // From ZeRO 2 on, replicas meet in every pass. A stage meets its neighbours between its replicas' meetings.
  const bool meet_in_passes = mesh_.data.size() > 1 && layout_.parallel.zero >= 2;
  rules.same_count = meet_in_passes || stages > 1;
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
  int64_t rows = EvenPasses(experiment_.samples_in_a_step(), limit, mesh_.data.size()).rows;
  if (step_)
    rows = std::clamp<int64_t>(rows * size_in_tokens(*experiment_.train_format) / size_in_tokens(format), 1,
                               rows);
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

void RankProgram::add_weights(const ModelGraph& model) {
  const std::vector<ParameterSpec>& parameters = blueprint_.parameters;
  const DType precision = experiment_.config.precision;
  std::vector<std::optional<ParameterUse>> trained = model.uses_on(mesh_.pipeline);
  std::vector<std::optional<ParameterUse>> frozen(parameters.size());
  std::vector<std::optional<ParameterUse>> statistics(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    const LogicalTensor& tensor = parameters[i].leader();
    if (!trained[i] || (experiment_.train_format && !tensor.is_frozen && !tensor.is_statistic)) continue;
    if (tensor.is_statistic) {
      statistics[i] = trained[i];
    } else if (parameters[i].quantized) {
      quantized_.emplace_back(parameters[i], precision, states_);
    } else {
      frozen[i] = trained[i];
    }
    trained[i].reset();
  }
  const int zero = layout_.parallel.zero;
  const int64_t bucket_bytes = layout_.parallel.bucket_bytes;
  store_.emplace(parameters, trained, ParameterStore::Options{precision, zero, bucket_bytes}, mesh_, states_);
  frozen_.emplace(parameters, frozen,
                  ParameterStore::Options{precision, zero == 3 ? 3 : 0, bucket_bytes, /*is_frozen=*/true},
                  mesh_, states_);
  statistics_.emplace(parameters, statistics, ParameterStore::Options{DType::f32, 0, bucket_bytes}, mesh_,
                      states_);
  blocks_by_chunk_ = model.blocks_by_chunk;
  for (const Chunk& chunk : model.chunks) chunk_sizes_.push_back(ChunkSize::of(chunk, model.graph));
}

void RankProgram::add_optimizer(int64_t nominal_targets) {
  const Config& config = experiment_.config;
  const int64_t max_skipped = config.faults.on_nonfinite == OnNonfinite::skip ? config.faults.max_skipped : 0;
  optimizer_.emplace(config.optimizer, Optimizer::Options{nominal_targets, narrow<int32_t>(max_skipped)},
                     *store_, *statistics_, states_);
}

BatchRoutine RankProgram::build(BatchSplit split, const SampleFormat& format, const RowStatistics& rows,
                                Purpose purpose) {
  check_size(split, format);
  BatchRoutine routine(std::move(split), {layout_.parallel.pipeline, layout_.parallel.interleave},
                       mesh_.pipeline.index, purpose == Purpose::train);
  const int64_t samples = routine.split.global_rows();
  routine.typical = routine.split.share_out(samples, rows.typical_batch(samples));

  // Moving the tokens that carry a loss together costs two passes over one activation.
  constexpr double kShareWorthSkipping = 0.95;
  MicroBatch::Options options{format, experiment_.document_end};
  if (routine.split.packing())
    options.packing = {narrow<int32_t>(format.inputs.columns()), rows.typical_length};
  options.skips_unscored =
      purpose != Purpose::predict && objective_.has_fused_head() &&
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

void RankProgram::add_sections(BatchRoutine& routine, int size, const SampleFormat& format, Purpose purpose) {
  activity::beat();
  const bool training = purpose == Purpose::train;
  const std::vector<PassSize>& sizes = routine.split.sizes();
  const std::optional<PackingRules>& packing = routine.split.packing();
  ModelGraph model(objective_, blueprint_, routine.inputs[size],
                   {purpose, layout_.parallel.sequence, routine.last_chunk() + 1,
                    routine.predictions.empty() ? std::nullopt : std::optional(routine.predictions.back())});
  if (!store_) add_weights(model);
  model.place_parameters(quantized_);
  model.place_parameters(*statistics_);
  if (model.predictions) routine.predictions.insert(routine.predictions.begin(), *model.predictions);
  if (training && !optimizer_) {
    const bool is_one_sample = packing && format.has_token_targets();
    add_optimizer(routine.split.global_rows() *
                  (is_one_sample ? format.target_words() : model.sums.nominal_weight));
  }

  const ChunkProgram::Context context{layout_,
                                      mesh_,
                                      {*store_, model.place_parameters(*store_)},
                                      {*frozen_, model.place_parameters(*frozen_)},
                                      training ? &*optimizer_ : nullptr,
                                      slot_,
                                      totals_};
  std::map<int, ChunkProgram> chunks;
  for (int index = mesh_.pipeline.index; index <= routine.last_chunk(); index += mesh_.pipeline.size()) {
    const ChunkProgram& chunk = chunks.try_emplace(index, model, index, context).first->second;
    states_.reserve_slots(slot_.state, routine.slots(), chunk.slot_bytes());
  }

  std::string suffix;
  if (sizes.size() > 1)
    suffix =
        packing ? fmt::format(", {} tokens", sizes[size].tokens) : fmt::format(", {} rows", sizes[size].rows);
  std::map<std::string, int> sections;
  for (const std::vector<BatchRoutine::Work>& passes : routine.trials(0)) {
    for (const BatchRoutine::Task& task : routine.tasks_of(passes)) {
      const ChunkProgram& chunk = chunks.at(task.item.task.chunk);
      if (task.size != size || !chunk.has_graph(task.item)) continue;
      const auto [section, is_new] = sections.try_emplace(chunk.name_of(task.item, task.accumulation));
      if (is_new)
        section->second = add_section(chunk.graph_of(task.item, task.accumulation), section->first + suffix);
      routine.set_section(task, section->second);

      // A step's first kernels are timed. Replicas' packed passes differ in size, so their times are scaled.
      const bool opens = task.accumulation.is_first && task.item.kind == StagePlan::Item::Kind::compute &&
                         task.item.task.chunk == mesh_.pipeline.index &&
                         task.item.task.is_backward == (task.item.task.chunk == routine.last_chunk());
      if (!training || !opens) continue;
      const int64_t overhead = packing ? packing->overhead : 0;
      program_.sections[section->second].pace_factor = static_cast<double>(sizes.back().amount() + overhead) /
                                                       static_cast<double>(sizes[size].amount() + overhead);
    }
  }
}

int RankProgram::add_section(Graph& graph, std::string name) {
  program_.sections.push_back(lower(graph, std::move(name), target_));
  return narrow<int>(program_.sections.size()) - 1;
}

}  // namespace lockstep
