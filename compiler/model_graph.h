#pragma once

#include <lockstep/compiler/frozen_weight.h>
#include <lockstep/distributed/passes/pipeline_chunks.h>
#include <lockstep/experiment/batch/batch.h>
#include <lockstep/experiment/config.h>
#include <lockstep/nn/losses/objective.h>
#include <lockstep/optim/parameter_store.h>

namespace lockstep {

/// The whole model's forward pass on one micro-batch, as a rank of a tensor group runs it, cut into the
/// chunks of a pipeline. The parameters are temporaries that nothing writes, until they are given a place.
class ModelGraph {
 public:
  struct Options {
    Purpose purpose = Purpose::train;
    bool sequence_parallel = false;
    int chunks = 1;
    std::optional<StateRef> room_for_predictions;  ///< Of a larger pass. Without it they get their own.
  };

  /// `blueprint.recording` must say where constants go.
  ModelGraph(const Objective& objective, Blueprint& blueprint, const MicroBatch& input,
             const Options& options);
  ModelGraph(const ModelGraph&) = delete;
  ModelGraph& operator=(const ModelGraph&) = delete;

  /// For each parameter, where this stage uses it.
  std::vector<std::optional<ParameterUse>> uses_on(const Axis& pipeline) const;

  /// Moves parameters to where they are held. The first returns each of the store's buckets whole.
  std::vector<ValueId> place_parameters(const ParameterStore& store);
  void place_parameters(std::span<const FrozenWeight> frozen);

  Graph graph;  ///< Its nodes are in `chunks`. All of a routine's sections are made in this one graph.
  std::vector<Tensor> parameters;
  PassSums sums;                        ///< Unless the purpose is to predict.
  std::optional<StateRef> predictions;  ///< Otherwise the last chunk leaves them here, in FP32.
  std::vector<Chunk> chunks;
  std::vector<int> blocks_by_chunk;

 private:
  /// Where a parameter is read: in which blocks, of which `graph.blocks` stands for the head.
  using Readers = std::vector<int>;

  void record_predictions(const Model& model, const Batch& batch, const Recording& recording,
                          const std::optional<StateRef>& room);
  void find_readers();
  int head_in_blocks() const;

  const std::vector<ParameterSpec>& specs_;
  std::vector<Readers> readers_;
  std::vector<bool> is_partial_;
};

}  // namespace lockstep
