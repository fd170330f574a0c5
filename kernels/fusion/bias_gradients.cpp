#include <algorithm>

#include <lockstep/kernels/fusion/bias_gradients.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/norm.h>

namespace lockstep {
namespace {

/// The op with one more output, the column sum of its first, or null if there is none such.
template <class SomeOp>
std::shared_ptr<const Op> summing_columns(const Op& op) {
  const auto* plain = dynamic_cast<const SomeOp*>(&op);
  if (plain == nullptr || plain->sums_columns) return nullptr;
  auto summing = std::make_shared<SomeOp>(*plain);
  summing->sums_columns = true;
  return summing;
}

/// Hands the sum's work to the earlier node that makes its input, if that can do it.
bool hand_over(const Graph& graph, const Node& sum, std::vector<Node>& earlier) {
  const auto maker = std::find_if(earlier.rbegin(), earlier.rend(),
                                  [&](const Node& node) { return graph.conflict(node, sum); });
  if (maker == earlier.rend() || maker->outputs.empty() || maker->outputs[0] != sum.inputs[0]) return false;
  const auto is_the_total = [&](ValueId id) {
    return graph.values[id].overlaps(graph.values[sum.outputs[0]]);
  };
  if (std::ranges::any_of(maker->outputs, is_the_total)) return false;  // a norm that shares the bias

  std::shared_ptr<const Op> op = summing_columns<ActivationBackward>(*maker->op);
  if (op == nullptr) op = summing_columns<NormBackward>(*maker->op);
  if (op == nullptr) return false;
  maker->op = std::move(op);
  maker->outputs.push_back(sum.outputs[0]);
  maker->accumulates.push_back(sum.accumulates[0]);
  return true;
}

}  // namespace

void fuse_bias_gradients(Graph& graph) {
  std::vector<Node> fused;
  for (Node& node : graph.nodes) {
    const bool is_sum = dynamic_cast<const ColumnSum*>(node.op.get()) != nullptr;
    if (!is_sum || !hand_over(graph, node, fused)) fused.push_back(std::move(node));
  }
  graph.nodes = std::move(fused);
}

}  // namespace lockstep
