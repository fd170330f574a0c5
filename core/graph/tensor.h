#pragma once

#include <source_location>

#include <lockstep/core/graph/tensor_spec.h>

namespace lockstep {

struct Graph;
class GraphAnchor;
struct StateRef;

/// Where an op was called, for messages. Functions that record take it as a defaulted last argument.
using Where = std::source_location;

/// A symbolic tensor. It has a type and a shape but no elements to read: ops on it record nodes in a graph,
/// which is checked and planned as a whole and runs later. It is a cheap handle, good while that graph is
/// being recorded. A default-constructed one stands for an absent optional operand.
class Tensor {
 public:
  Tensor() = default;

  explicit operator bool() const { return graph_ != nullptr; }

  const TensorSpec& spec() const;
  DType dtype() const { return spec().dtype; }
  const Shape& shape() const { return spec().shape; }

  /// The size of an axis. Here and in all ops, a negative axis counts from the last.
  int64_t size(int axis) const;

  // The rest is Lockstep's own, and no part of its API.

  Tensor(Graph& graph, int id);

  /// The state's memory, seen from `graph`.
  Tensor(Graph& graph, const StateRef& state);

  /// A temporary that nothing has written yet, for `record_into`.
  static Tensor empty(Graph& graph, TensorSpec spec);

  Graph& graph() const;
  int id() const { return id_; }

  /// The same memory from element `first` on, as `shape`. No gradient flows through it.
  Tensor part(int64_t first, Shape shape) const;

 private:
  GraphAnchor* const* graph_ = nullptr;
  int id_ = -1;
};

}  // namespace lockstep
