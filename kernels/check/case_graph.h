#pragma once

#include <map>

#include <lockstep/kernels/check/guarded_call.h>
#include <lockstep/kernels/check/table.h>

namespace lockstep::cases {

/// The contents of a graph's tensors, between calls of its kernels.
class HostMemory {
 public:
  void store(Tensor tensor, const Values& values);
  Array load(Tensor tensor);

  Call call_of(const Graph& graph, const Node& node);
  void store_outputs(const Graph& graph, const Node& node, const std::vector<Bytes>& outputs);

 private:
  std::span<std::byte> bytes_of(const Value& value);
  Bytes copy_of(const Value& value);

  std::map<Storage, Bytes> blocks_;
};

/// A row of the table, recorded forward and backward, with its inputs drawn.
struct CaseGraph {
  explicit CaseGraph(const OpCase& row);
  CaseGraph(const CaseGraph&) = delete;
  CaseGraph& operator=(const CaseGraph&) = delete;

  Random random;
  Graph graph;
  size_t forward_nodes = 0;
  Tensors inputs, results;
  Tensors seeds;      ///< The gradients of the results that are differentiated.
  Tensors gradients;  ///< For each input: its FP32 gradient, or absent.
  Arrays input_values, seed_values;
  HostMemory initial;
};

}  // namespace lockstep::cases
