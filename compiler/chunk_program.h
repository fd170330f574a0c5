#pragma once

#include <lockstep/compiler/model_graph.h>
#include <lockstep/distributed/passes/reduce_gradients.h>
#include <lockstep/distributed/pipeline/stage_plan.h>
#include <lockstep/experiment/layout.h>
#include <lockstep/optim/optimizer.h>

namespace lockstep {

/// The graphs with which a stage takes a micro-batch through one of its chunks. In training, the model's last
/// chunk goes forward and backward in one graph, and so saves nothing. Without a pipeline it is the only one.
///
/// A slot holds the chunk's input, a mailbox, and what forward saves for backward. The mailbox has the output
/// until that is sent, then the output's gradient, and at last the input's.
class ChunkProgram {
 public:
  struct PlacedStore {
    const ParameterStore& store;
    std::vector<ValueId> wholes;  ///< Its buckets, in the model's graph.
  };

  struct Context {
    const Layout& layout;
    const Mesh& mesh;
    PlacedStore trained;
    PlacedStore frozen;
    const Optimizer* optimizer;  ///< Null for evaluation.
    StateRef slot;
    StateRef totals;
  };

  ChunkProgram(ModelGraph& model, int index, const Context& context);

  size_t slot_bytes() const { return slot_bytes_; }

  /// False for the forward task that backward's graph does too.
  bool has_graph(const StagePlan::Item& item) const;

  /// Equal for tasks that have the same graph: "last backward of chunk 2".
  std::string name_of(const StagePlan::Item& item, Accumulation accumulation) const;

  /// It is the model's graph with other nodes, and lasts until the next call.
  Graph& graph_of(const StagePlan::Item& item, Accumulation accumulation) const;

 private:
  void record_backward(Tensor& result);
  void record_totals(Tensor loss) const;
  void record_transfer(const StagePlan::Item& item) const;

  ModelGraph& model_;
  Context context_;
  int index_;
  bool is_last_;
  StateRef input_, output_, input_gradient_;  // the last two in the mailbox
  size_t slot_bytes_ = 0;
  std::vector<Node> forward_, backward_;
  std::vector<ValueId> gradients_;  // each bucket whole
};

}  // namespace lockstep
