#include <algorithm>

#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>
#include <lockstep/core/lower.h>
#include <lockstep/core/passes.h>
#include <lockstep/core/planner.h>
#include <lockstep/core/verify_memory.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/norm.h>
#include <lockstep/train/rank_program.h>

namespace lockstep {
namespace {

// Enough tokens to keep the device's matrix products near their best rate. More would only take memory.
struct WorkSizes {
  int64_t pass_tokens;
  int64_t loss_chunk_tokens;
};

WorkSizes work_sizes(const Target& target) {
  return target.kind == DeviceKind::cuda ? WorkSizes{16384, 4096} : WorkSizes{2048, 512};
}

// The program grows with the chunks of a pass, so a size that no device could hold is refused before it is
// built.
void check_pass_size(int64_t rows, int64_t length) {
  constexpr int64_t kMostTokens = int64_t{1} << 20;
  if (rows * length <= kMostTokens) return;
  fail(Category::config,
       "a pass of {} samples has {} tokens, and the limit is {}\nLower train.micro_batch_size or "
       "data.seq_len.",
       rows, rows * length, kMostTokens);
}

}  // namespace

RankProgram::RankProgram(Experiment& experiment, const Target& target)
    : experiment_(experiment),
      target_(target),
      store_(experiment.blueprint.parameters, experiment.config.precision, states_),
      totals_(states_.add("totals", {DType::f32, {sizeof(Totals) / sizeof(float)}})) {
  experiment.blueprint.options.loss_chunk_rows = work_sizes(target).loss_chunk_tokens;
  if (experiment.train_data) build_step();
  if (experiment.eval_data) build_evaluation();
  program_.states = states_.states();
  plan_memory(program_);
  if (step_) verify_memory(program_, step_->calls);
  if (evaluation_) verify_memory(program_, evaluation_->calls);
}

int64_t RankProgram::micro_batch_limit(const TokenDataset& data) const {
  return experiment_.config.train.micro_batch_size.value_or(
      std::max<int64_t>(1, work_sizes(target_).pass_tokens / data.seq_len()));
}

void RankProgram::build_step() {
  Config& config = experiment_.config;
  const TokenDataset& data = *experiment_.train_data;
  const BatchSplit split(config.train.batch_size, micro_batch_limit(data), experiment_.mesh.data);
  if (!config.train.micro_batch_size) config.resolve_micro_batch_size(split.micro_rows);
  check_pass_size(split.micro_rows, data.seq_len());
  const MicroBatch input(split.micro_rows, data.seq_len(), states_);
  const int64_t max_skipped = config.faults.on_nonfinite == OnNonfinite::skip ? config.faults.max_skipped : 0;
  optimizer_.emplace(Optimizer::Options{config.optimizer.adamw, config.optimizer.clip_norm,
                                        split.global_rows * data.seq_len(), narrow<int32_t>(max_skipped)},
                     store_, states_);

  // The first pass overwrites the gradients, later ones add to them, and the last also reduces them.
  Routine calls;
  Graph pass = record_training_pass(input);
  if (split.passes > 1) {
    calls.push_back({add_section(pass, "first pass")});
    accumulate_into(pass, {optimizer_->gradient(), totals_});
  }
  if (split.passes > 2) calls.push_back({add_section(pass, "middle pass"), narrow<int>(split.passes - 2)});
  record_reductions(pass);
  calls.push_back({add_section(std::move(pass), "last pass")});

  Graph update;
  optimizer_->record_update({update, totals_}, {update, input.learning_rate()}, experiment_.mesh.tensor);
  calls.push_back({add_section(std::move(update), "update")});
  step_ = {split, input, calls};
}

void RankProgram::build_evaluation() {
  const TokenDataset& data = *experiment_.eval_data;
  const Axis& ranks = experiment_.mesh.data;
  // As large as a training pass, whose memory it reuses.
  const int64_t batch_size = experiment_.config.train.batch_size;
  const int64_t rows =
      BatchSplit(batch_size > 0 ? batch_size : data.samples(), micro_batch_limit(data), ranks).micro_rows;
  check_pass_size(rows, data.seq_len());
  const MicroBatch input(rows, data.seq_len(), states_);
  Graph pass;
  record_totals(record_loss(pass, input, /*training=*/false), input);
  evaluation_ = {
      BatchSplit(rows * ranks.size(), rows, ranks), input, {{add_section(std::move(pass), "evaluation")}}};
}

Tensor RankProgram::record_loss(Graph& graph, const MicroBatch& input, bool training) {
  Recording& recording = experiment_.blueprint.recording;
  recording = {.states = &states_, .constants = &constants_};
  if (training) recording.dropout_counters = {graph, input.dropout_counters()};
  for (size_t i = 0; i < store_.parameters().size(); ++i) {
    recording.parameters.emplace_back(graph, store_.part(store_.working(), i));
  }
  const Tensor loss = experiment_.model->loss({graph, input.tokens()}, {graph, input.targets()});
  fuse_residual_norms(graph);
  return loss;
}

void RankProgram::record_totals(Tensor loss, const MicroBatch& input) const {
  Graph& graph = loss.graph();
  const ModuleScope inside(graph, "the loss");
  record_into({{graph, totals_.slice(0, {1})}}, Write::replace, Cast(DType::f32), {loss});
  record_into({{graph, totals_.slice(1, {1})}}, Write::replace, Cast(DType::f32),
              {{graph, input.target_count()}});
}

Graph RankProgram::record_training_pass(const MicroBatch& input) {
  Graph graph;
  const Tensor loss = record_loss(graph, input, /*training=*/true);
  const std::vector<Tensor>& parameters = experiment_.blueprint.recording.parameters;
  std::vector<Leaf> leaves(parameters.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    leaves[i] = {parameters[i], {graph, store_.part(optimizer_->gradient(), i)}};
  }
  record_totals(differentiate(loss, {graph, optimizer_->loss_gradient()}, leaves), input);
  return graph;
}

void RankProgram::record_reductions(Graph& graph) const {
  const Axis& ranks = experiment_.mesh.data;
  for (const ParameterStore::Segment& segment : store_.segments()) {
    reduce_in_buckets({graph, optimizer_->gradient()}, segment.slots,
                      experiment_.config.parallel.bucket_bytes, ranks);
  }
  const ModuleScope inside(graph, "the loss");
  sum_in_place({graph, totals_}, ranks);
}

int RankProgram::add_section(Graph graph, std::string name) {
  program_.sections.push_back(lower(std::move(graph), std::move(name), target_));
  return narrow<int>(program_.sections.size()) - 1;
}

}  // namespace lockstep
