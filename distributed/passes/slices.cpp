#include <algorithm>
#include <utility>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/tensor_parallel.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/norm.h>

namespace lockstep {
namespace {

/// As bits, the operands that have a row for each token. Other outputs are sums over the tokens.
struct RowOperands {
  unsigned inputs = 0;
  unsigned outputs = 0;
};

template <class... Ops>
bool is_one_of(const Op& op) {
  return ((dynamic_cast<const Ops*>(&op) != nullptr) || ...);
}

RowOperands row_operands_of(const Op& op) {
  if (const auto* product = dynamic_cast<const MatMul*>(&op))
    return product->transpose == Transpose::a ? RowOperands() : RowOperands{1, 1};
  if (const auto* norm = dynamic_cast<const Norm*>(&op)) return {norm->adds_residual ? 0b11U : 1U, 0b111};
  if (is_one_of<NormBackward>(op)) return {0b11011, 1};
  if (is_one_of<Add, Activation, ActivationBackward, SwiGlu, SwiGluBackward>(op)) return {0b11, 1};
  return {};
}

bool sums_tokens_among(const Graph& graph, const Node& node, const Axis& tensor) {
  const std::optional<Collective> collective = node.op->collective();
  return collective && collective->kind == Collective::Kind::all_reduce &&
         collective->group == tensor.group && graph.values[node.inputs[0]].spec.shape.size() > 1;
}

Tensor slice_of(Tensor x, int slice, int slices) {
  const Shape shape{x.spec().rows() / slices, x.spec().columns()};
  return x.part(slice * element_count(shape), shape);
}

}  // namespace

int choose_slices(const Graph& graph, const Axis& tensor, bool shards_sequence, int wanted,
                  int64_t least_rows) {
  const auto suits = [&](int slices) {
    return std::ranges::all_of(graph.nodes, [&](const Node& node) {
      if (node.inputs.empty()) return true;
      const TensorSpec& x = graph.values[node.inputs[0]].spec;
      if (shards_sequence && node.op->from_row(x, 0)) return false;  // it needs a share to be in one piece
      if (!sums_tokens_among(graph, node, tensor)) return true;
      return x.rows() % (int64_t{slices} * (shards_sequence ? tensor.size() : 1)) == 0 &&
             (x.rows() >= slices * least_rows || node.origin.block == kNoBlock);
    });
  };
  int slices = tensor.size() > 1 ? wanted : 1;
  while (slices > 1 && !suits(slices)) --slices;
  return slices;
}

Graph cut_into_slices(Graph graph, const Axis& tensor, int slices) {
  for (const Node& node : std::exchange(graph.nodes, {})) {
    const bool is_sum = sums_tokens_among(graph, node, tensor);
    const RowOperands by_rows = is_sum ? RowOperands{1, 1} : row_operands_of(*node.op);
    if (by_rows.inputs == 0 || node.origin.block == kNoBlock ||
        graph.values[node.inputs[0]].spec.rows() % slices != 0) {
      graph.nodes.push_back(node);
      continue;
    }
    for (int slice = 0; slice < slices; ++slice) {
      Node part = node;
      for (size_t i = 0; i < part.inputs.size(); ++i) {
        if ((by_rows.inputs >> i & 1) != 0)
          part.inputs[i] = slice_of({graph, node.inputs[i]}, slice, slices).id();
      }
      for (size_t i = 0; i < part.outputs.size(); ++i) {
        if ((by_rows.outputs >> i & 1) != 0) {
          part.outputs[i] = slice_of({graph, node.outputs[i]}, slice, slices).id();
        } else if (slice > 0) {
          part.accumulates[i] = true;
        }
      }
      if (is_sum) {
        sum_into({graph, part.outputs[0]}, {graph, part.inputs[0]}, tensor);
        part.op = graph.nodes.back().op;
        graph.nodes.pop_back();
      }
      graph.nodes.push_back(std::move(part));
    }
  }
  return graph;
}

}  // namespace lockstep
