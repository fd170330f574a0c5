#pragma once

#include <array>
#include <optional>

#include <lockstep/core/program.h>
#include <lockstep/optim/optimizer.h>
#include <lockstep/train/batch.h>
#include <lockstep/train/experiment.h>

namespace lockstep {

/// A routine that consumes one batch: its first `split.passes` sections each follow a copy to `input`.
struct BatchRoutine {
  BatchSplit split;
  MicroBatch input;
  Routine calls;
};

/// What `RankProgram::totals` holds.
struct Totals {
  float loss_sum;
  float targets;
};

/// One rank's training step and evaluation pass: recorded, differentiated, lowered, planned and checked for
/// races. Building it needs no device and no other rank.
class RankProgram {
 public:
  RankProgram(Experiment& experiment, const Target& target);
  RankProgram(const RankProgram&) = delete;
  RankProgram& operator=(const RankProgram&) = delete;

  const Program& program() const { return program_; }
  const ParameterStore& store() const { return store_; }
  const Constants& constants() const { return constants_; }

  /// After a step, those of the global batch. After an evaluation pass, those of this rank's rows.
  const StateRef& totals() const { return totals_; }

  /// What a checkpoint must hold, in the store's layout: the master weights and Adam's two moments.
  std::array<StateRef, 3> lasting_buffers() const {
    return {store_.master(), optimizer_->first_moment(), optimizer_->second_moment()};
  }

  // Present if the experiment has data for them.
  const std::optional<Optimizer>& optimizer() const { return optimizer_; }
  const std::optional<BatchRoutine>& step() const { return step_; }
  const std::optional<BatchRoutine>& evaluation() const { return evaluation_; }

 private:
  int64_t micro_batch_limit(const TokenDataset& data) const;
  void build_step();
  void build_evaluation();
  Tensor record_loss(Graph& graph, const MicroBatch& input, bool training);
  void record_totals(Tensor loss, const MicroBatch& input) const;
  Graph record_training_pass(const MicroBatch& input);
  void record_reductions(Graph& graph) const;
  int add_section(Graph graph, std::string name);

  Experiment& experiment_;
  Target target_;
  StateTable states_;
  Constants constants_;
  ParameterStore store_;
  StateRef totals_;
  std::optional<Optimizer> optimizer_;
  std::optional<BatchRoutine> step_;
  std::optional<BatchRoutine> evaluation_;
  Program program_;
};

}  // namespace lockstep
