#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include <lockstep/core/graph/collective.h>
#include <lockstep/core/graph/op.h>
#include <lockstep/core/graph/placement.h>
#include <lockstep/core/graph/scratch.h>

namespace lockstep {

/// Memory that outlives a section of the program: weights, gradients, optimizer state, the batch.
/// It is zero before the first step.
struct State {
  /// What it counts as in a memory budget.
  enum class Use { weights, gradients, optimizer, activations, inputs };

  std::string name;
  Use use = Use::inputs;
  size_t bytes = 0;

  /// If above 0, there is a copy for each micro-batch in flight, and Call::slot says which a section sees.
  int slots = 0;

  bool is_on_host = false;  ///< Then only a HostCopy may touch it.

  size_t stride() const { return round_up(bytes, kAlignment); }
  size_t footprint() const { return stride() * static_cast<size_t>(std::max(slots, 1)); }
};

/// A typed window on one State. Unlike a Tensor, it belongs to no graph.
struct StateRef {
  int state = -1;
  size_t offset = 0;
  TensorSpec spec;

  /// The elements from `first` on, as `shape`.
  StateRef part(int64_t first, Shape shape) const;
};

/// Declares the state that all sections of one program share.
class StateTable {
 public:
  StateRef add(std::string name, TensorSpec spec, State::Use use = State::Use::inputs);

  /// For the states that are added from now on.
  void keep_on_host(State::Use use) { uses_on_host_.push_back(use); }

  /// Grows a state to at least this many slots of at least this size.
  void reserve_slots(int state, int slots, size_t bytes = 0);

  const std::vector<State>& states() const { return states_; }

 private:
  std::vector<State> states_;
  std::vector<State::Use> uses_on_host_;
};

/// A block of memory in a graph: one of the program's states, or a temporary that the planner places.
struct Storage {
  bool is_state = false;
  int index = 0;  ///< Into the StateTable, or a number that is unique among the graph's temporaries.

  auto operator<=>(const Storage&) const = default;
};

/// A tensor in a graph: a typed range of some storage.
struct Value {
  TensorSpec spec;
  Storage storage;
  size_t offset = 0;

  bool overlaps(const Value& other) const;
};

using ValueId = int;

constexpr int kNoBlock = -1;

/// Where a node came from. Passes go by its block and its direction; the rest is for messages and profiles.
struct CallSite {
  std::string module;   ///< The Hugging Face path, such as "model.layers.2.mlp".
  Where caller;         ///< Of that module.
  Where source;         ///< Of the forward call, also for the nodes that differentiate it.
  std::string rule_of;  ///< For those: the op whose gradient rule made it,
  Where rule;           ///< and the line of that rule.
  bool backward = false;
  bool recomputed = false;
  bool is_consulted = false;  ///< It belongs to a second model, which runs beside the trained one.
  /// Counts the repeated layers of a model: the units of pipelines, ZeRO and recompute.
  int block = kNoBlock;
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<bool> accumulates;  ///< For each output: it is added to, and so also read.
  CallSite origin;
  bool is_pinned = false;     ///< It was put here with care, and is not to be hoisted.
  bool is_transient = false;  ///< Its results are never kept for backward, which makes them again.
  bool is_manual = false;     ///< A later node states its sharding: see record_manually.
  int32_t least_targets = 0;  ///< It is skipped in a pass that has fewer: see Call::targets.
};

/// Lets a graph be passed by value. Gradient rules hold tensors of the graph that they were recorded in, so
/// tensors reach their graph through a pointer that all its copies share. That follows the copy which was
/// last made, moved or given a tensor.
class GraphAnchor {
 public:
  GraphAnchor() = default;
  GraphAnchor(const GraphAnchor& other) noexcept : current_(other.current_) { anchor(); }
  GraphAnchor& operator=(const GraphAnchor& other) noexcept;
  ~GraphAnchor();

  /// Makes this the copy that tensors act on.
  GraphAnchor* const* anchor() { return &(*current_ = this); }
  static Graph& graph_at(GraphAnchor* const* anchor);

 private:
  std::shared_ptr<GraphAnchor*> current_ = std::make_shared<GraphAnchor*>(this);
};

/// A recorded computation. Nodes take effect in list order, so a pass may reorder only those that do not
/// conflict. Passes edit `nodes` and `values` directly.
struct Graph : GraphAnchor {
  /// One of the model's, with its placements on the tensor axis.
  struct Parameter {
    ValueId value = 0;
    bool is_trained = false;
    Placement placement;
    Placement::Kind gradient = Placement::Kind::replicated;
  };

  /// An FP32 sum that a block adds to the objective, or a vector of sums that it only reports.
  struct SideTerm {
    ValueId value = 0;
    int index = 0;  ///< Of its first word, among those of the whole model.
    bool is_loss = false;
    bool is_of_head = false;  ///< Backward makes it, along with the loss.
  };

  std::vector<Node> nodes;
  std::deque<Value> values;  // a deque, so that recording keeps references to specs valid
  CallSite origin;           ///< Given to the nodes that are recorded next.
  int blocks = 0;

  // What it takes and gives, if it is a model or a chunk of one:
  std::vector<Parameter> parameters;  ///< In the order of their declaration.
  std::optional<ValueId> input;       ///< From the chunk before.
  std::optional<ValueId> result;      ///< For the chunk after, or else the loss.
  std::vector<ValueId> counts;        ///< What is summed over a batch along with the loss.
  std::vector<SideTerm> side_terms;
  std::map<int, std::vector<ValueId>> buckets;  ///< By state: see FlatBuffer::wholes.

  ValueId add_value(Value value);
  ValueId add_temporary(TensorSpec spec);

  Signature signature_of(const Node& node) const;
  bool is_collective(const Node& node) const { return node.op->collective().has_value(); }

  /// Whether the order of two nodes matters: one writes memory that the other reads or writes.
  bool conflict(const Node& first, const Node& second) const;
};

/// "matmul (backward) in model.layers.2.mlp".
std::string describe(std::string_view op, const CallSite& origin);

/// The same, followed by ", at model.cpp:40".
std::string describe_with_source(std::string_view op, const CallSite& origin);

}  // namespace lockstep
