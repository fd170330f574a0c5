#include <map>

#include <lockstep/core/lower.h>
#include <lockstep/core/planner.h>
#include <lockstep/core/verify_memory.h>
#include <lockstep/train/chunk_program.h>
#include <lockstep/train/rank_program.h>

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
  if (constexpr int64_t kMostNumbers = INT32_MAX;
      split.micro_rows * format.inputs.elements() > kMostNumbers && length == 0) {
    fail(Category::config,
         "a pass of {} samples has {} numbers, and the limit is {}\nLower train.micro_batch_size, or use "
         "more ranks.",
         split.micro_rows, split.micro_rows * format.inputs.elements(), kMostNumbers);
  }
  if (split.micro_rows * length > kMostTokens) {
    fail(Category::config,
         "a pass of {} samples has {} tokens, and the limit is {}\nLower train.micro_batch_size or "
         "data.seq_len.",
         split.micro_rows, split.micro_rows * length, kMostTokens);
  }
  if (split.passes > kMostPasses) {
    fail(Category::config,
         "a step has {} micro-batches on a rank, and the limit is {}\nLower train.batch_size, or use more "
         "ranks.",
         split.passes, kMostPasses);
  }
}

}  // namespace

RankProgram::RankProgram(const Experiment& experiment, const Layout& layout, int rank, const Target& target)
    : experiment_(experiment),
      layout_(layout),
      mesh_(layout.mesh(rank)),
      target_(target),
      blueprint_{.options = options_on_rank(experiment, mesh_, target),
                 .recording = {.states = &states_, .constants = &constants_}},
      model_(build_model(experiment.config.model, blueprint_)),
      objective_(*model_, experiment.config.loss, blueprint_),
      totals_(states_.add("totals", {DType::f32, {sizeof(Totals) / sizeof(float)}})),
      slot_(states_.add("saved activations", {.shape = {0}}, State::Use::activations)) {
  refuse_accumulation(experiment, layout);
  if (experiment.train_format) {
    step_ = build({experiment.config.train.batch_size, layout.micro_batch.value(), mesh_.data},
                  *experiment.train_format, Purpose::train);
    Graph update;
    optimizer_->record_update({update, step_->input.learning_rate()},
                              reports_totals() ? Tensor(update, totals_.part(0, {2})) : Tensor(), mesh_);
    step_->calls.push_back({add_section(update, "update")});
  }
  if (experiment.eval_format) {
    evaluation_ =
        build(evaluation_split(), *experiment.eval_format, step_ ? Purpose::evaluate : experiment.purpose);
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
  for (const BatchRoutine* routine : routines()) verify_memory(program_, routine->calls);
  if (swap_) verify_memory(program_, {*swap_});
}

std::vector<const BatchRoutine*> RankProgram::routines() const {
  std::vector<const BatchRoutine*> present;
  if (step_) present.push_back(&*step_);
  if (evaluation_) present.push_back(&*evaluation_);
  return present;
}

// A pass is no larger than a training pass, whose memory it reuses. A pipeline takes enough of them at once
// to fill it. If the result depends on which samples meet, the batches are those of training.
BatchSplit RankProgram::evaluation_split() const {
  const BatchSplit as_in_training(experiment_.samples_in_a_step(), layout_.micro_batch.value(), mesh_.data);
  if (experiment_.coupling && experiment_.coupling->in_evaluation) return as_in_training;
  int64_t rows = as_in_training.micro_rows;
  if (step_) {
    rows = std::clamp<int64_t>(
        rows * size_in_tokens(*experiment_.train_format) / size_in_tokens(*experiment_.eval_format), 1, rows);
  }
  const int64_t rows_a_pass = rows * mesh_.data.size();
  int64_t passes = mesh_.pipeline.size() == 1 ? 1 : kPassesToFillAStage * mesh_.pipeline.size();
  if (experiment_.eval_data)
    passes = std::min(passes, ceil_div(experiment_.eval_data->samples(), rows_a_pass));
  return {passes * rows_a_pass, rows, mesh_.data};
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
    } else if (parameters[i].blocks) {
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
}

void RankProgram::add_optimizer(int64_t nominal_targets) {
  const Config& config = experiment_.config;
  const int64_t max_skipped = config.faults.on_nonfinite == OnNonfinite::skip ? config.faults.max_skipped : 0;
  optimizer_.emplace(config.optimizer, Optimizer::Options{nominal_targets, narrow<int32_t>(max_skipped)},
                     *store_, *statistics_, states_);
}

BatchRoutine RankProgram::build(const BatchSplit& split, const SampleFormat& format, Purpose purpose) {
  check_size(split, format);
  const bool training = purpose == Purpose::train;
  const ParallelConfig& parallel = layout_.parallel;
  const PipelineShape shape{parallel.pipeline, parallel.interleave, narrow<int>(split.passes)};
  BatchRoutine routine{split, MicroBatch(split.micro_rows, format, experiment_.document_end, states_)};

  ModelGraph model(objective_, blueprint_, routine.input, {purpose, parallel.sequence, shape.chunks()});
  if (!store_) add_weights(model);
  model.place_parameters(quantized_);
  model.place_parameters(*statistics_);
  routine.last_chunk = shape.chunks() - 1;
  routine.predictions = model.predictions;
  if (training) add_optimizer(split.global_rows * model.sums.nominal_weight);

  const Agenda agenda = agenda_of(mesh_.pipeline.index,
                                  training ? training_schedule(shape) : evaluation_schedule(shape), shape);
  states_.reserve_slots(routine.input.whole().state, agenda.slots);
  const ChunkProgram::Context context{layout_,
                                      mesh_,
                                      {*store_, model.place_parameters(*store_)},
                                      {*frozen_, model.place_parameters(*frozen_)},
                                      training ? &*optimizer_ : nullptr,
                                      slot_,
                                      totals_};
  std::map<int, ChunkProgram> chunks;
  for (int index = mesh_.pipeline.index; index < shape.chunks(); index += shape.stages) {
    const ChunkProgram& chunk = chunks.try_emplace(index, model, index, context).first->second;
    states_.reserve_slots(slot_.state, agenda.slots, chunk.slot_bytes());
  }

  std::map<std::string, int> sections;
  for (const Agenda::Item& item : agenda.items) {
    const auto [is_backward, index, micro_batch] = item.task;
    const ChunkProgram& chunk = chunks.at(index);
    if (!chunk.has_graph(item)) continue;
    const Occasion occasion{micro_batch == 0, micro_batch == shape.micro_batches - 1};
    const auto [section, is_new] = sections.try_emplace(chunk.name_of(item, occasion));
    if (is_new) section->second = add_section(chunk.graph_of(item, occasion), section->first);
    const bool goes_forward =
        item.kind == Agenda::Item::Kind::compute && (!is_backward || index == shape.chunks() - 1);
    routine.calls.push_back({section->second, micro_batch, index, item.slot, goes_forward});
  }
  return routine;
}

int RankProgram::add_section(Graph& graph, std::string name) {
  program_.sections.push_back(lower(graph, std::move(name), target_));
  return narrow<int>(program_.sections.size()) - 1;
}

}  // namespace lockstep
