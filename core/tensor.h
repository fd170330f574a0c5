#pragma once

#include <concepts>
#include <memory>
#include <source_location>
#include <string>
#include <vector>

#include <lockstep/core/graph.h>

namespace lockstep {

/// Where an op was called. Functions that record take it as a defaulted last argument.
using Where = std::source_location;

/// A symbolic tensor. It has a type and a shape but no elements to read: ops on it record nodes in its graph,
/// which runs later. A default-constructed one stands for an absent optional operand.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  /// The state's memory, seen from `graph`.
  Tensor(Graph& graph, const StateRef& state);

  /// A temporary that nothing has written yet, for `record_into`.
  static Tensor empty(Graph& graph, TensorSpec spec);

  explicit operator bool() const { return graph_ != nullptr; }

  Graph& graph() const;
  ValueId id() const { return id_; }
  const TensorSpec& spec() const { return graph().values[id_].spec; }
  DType dtype() const { return spec().dtype; }
  const Shape& shape() const { return spec().shape; }

  /// The same memory from element `first` on, as `shape`. No gradient flows through a slice.
  Tensor slice(int64_t first, Shape shape) const;

 private:
  Graph* graph_ = nullptr;
  ValueId id_ = -1;
};

/// Whether `record_into` replaces the contents of its outputs or adds to them.
enum class Write { replace, accumulate };

/// Records `op` on the inputs that are present, and returns its new outputs.
std::vector<Tensor> record(std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs, Where where);

/// Records `op` writing to existing tensors, of which an absent one gets a new temporary. Returns them all.
/// An op with no inputs must be given its first output.
std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, std::shared_ptr<const Op> op,
                                const std::vector<Tensor>& inputs, Where where);

template <std::derived_from<Op> SomeOp>
std::vector<Tensor> record(SomeOp op, const std::vector<Tensor>& inputs, Where where = Where::current()) {
  return record(std::make_shared<SomeOp>(std::move(op)), inputs, where);
}

template <std::derived_from<Op> SomeOp>
std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, SomeOp op,
                                const std::vector<Tensor>& inputs, Where where = Where::current()) {
  return record_into(outputs, write, std::make_shared<SomeOp>(std::move(op)), inputs, where);
}

/// Attributes the nodes recorded during its lifetime to a module.
class ModuleScope {
 public:
  ModuleScope(Graph& graph, std::string module);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  Graph& graph_;
  std::string outer_;
};

/// Makes the nodes recorded during its lifetime the model's next block, unless they are in one already.
class BlockScope {
 public:
  explicit BlockScope(Graph& graph);
  ~BlockScope();
  BlockScope(const BlockScope&) = delete;
  BlockScope& operator=(const BlockScope&) = delete;

 private:
  Graph& graph_;
  int outer_;
};

}  // namespace lockstep
