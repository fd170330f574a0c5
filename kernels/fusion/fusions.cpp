#include <algorithm>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/pattern.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/convolution/convolution.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/shape/rearrange.h>

namespace lockstep {
namespace {

/// norm(add(x, residual))
Fusion residual_norm() {
  const Pattern plain_norm = Pattern::of<Norm>([](const Norm& op) { return !op.adds_residual; });
  return {plain_norm.reading(0, Pattern::of<Add>()), Fusion::Place::adjacent, [](const Match& match) {
            auto norm = std::make_shared<Norm>(match.op<Norm>(0));
            norm->adds_residual = true;
            const Node& add = match[1];
            Node fused = match[0];
            fused.op = std::move(norm);
            fused.inputs[0] = add.inputs[1];
            fused.inputs.insert(fused.inputs.begin(), add.inputs[0]);
            fused.outputs.push_back(add.outputs[0]);
            fused.accumulates.push_back(false);
            return fused;
          }};
}

/// relu(norm(x)), or relu(add(...)) with that norm as the given operand.
Fusion rectified_norm(std::optional<size_t> place_in_sum) {
  const Pattern relu =
      Pattern::of<Activation>([](const Activation& op) { return op.kind == ActivationKind::relu; });
  const Pattern norm =
      Pattern::of<NormaliseChannels>([](const NormaliseChannels& op) { return !op.norm.rectifies; });
  return {relu.reading(0, place_in_sum ? Pattern::of<Add>().reading(*place_in_sum, norm) : norm),
          Fusion::Place::last, [=](const Match& match) -> std::optional<Node> {
            const size_t last = match.nodes.size() - 1;
            if (!match.is_internal(match[1].outputs[0]) || !match.is_internal(match[last].outputs[0]))
              return {};
            auto op = std::make_shared<NormaliseChannels>(match.op<NormaliseChannels>(last));
            op->norm.rectifies = true;
            Node fused = match[last];
            if (place_in_sum) {
              if (match[1].inputs[0] == match[1].inputs[1]) return {};
              op->adds_residual = true;
              fused.inputs.insert(fused.inputs.begin(), match[1].inputs[1 - *place_in_sum]);
            }
            if (fused.origin.block != match[0].origin.block) return {};
            fused.op = std::move(op);
            fused.outputs = match[0].outputs;
            return fused;
          }};
}

/// matmul(a, transpose(b))
Fusion transposed_operand() {
  const Pattern product = Pattern::of<MatMul>([](const MatMul& op) { return op.transpose != Transpose::a; });
  const Pattern permute = Pattern::of<Rearrange>(
      [](const Rearrange& op) { return op.label == "permute" && op.shape.size() == 2 && !op.is_view(); });
  return {product.reading(1, permute), Fusion::Place::last, [](const Match& match) -> std::optional<Node> {
            const auto reads_it_too = [&](ValueId other) {
              return match.graph.values[other].overlaps(match.graph.values[match[1].outputs[0]]);
            };
            if (!match.is_internal(match[1].outputs[0]) ||
                std::ranges::count_if(match[0].inputs, reads_it_too) > 1 ||
                match[0].origin.block != match[1].origin.block)
              return {};
            auto op = std::make_shared<MatMul>(match.op<MatMul>(0));
            op->transpose = op->transpose == Transpose::b ? Transpose::none : Transpose::b;
            Node fused = match[0];
            fused.op = std::move(op);
            fused.inputs[1] = match[1].inputs[0];
            return fused;
          }};
}

/// column_sum(maker(...))
template <class Maker>
Fusion column_sum_of() {
  const Pattern plain_maker = Pattern::of<Maker>([](const Maker& op) { return !op.sums_columns; });
  return {Pattern::of<ColumnSum>().reading(0, plain_maker), Fusion::Place::first,
          [](const Match& match) -> std::optional<Node> {
            const Node& sum = match[0];
            const auto is_the_total = [&](ValueId id) {
              return match.graph.values[id].overlaps(match.graph.values[sum.outputs[0]]);
            };
            Node fused = match[1];
            if (std::ranges::any_of(fused.outputs, is_the_total)) return {};  // a norm that shares the bias

            auto op = std::make_shared<Maker>(match.op<Maker>(1));
            op->sums_columns = true;
            fused.op = std::move(op);
            fused.outputs.push_back(sum.outputs[0]);
            fused.accumulates.push_back(sum.accumulates[0]);
            return fused;
          }};
}

template <class Product>
void choose_own_kernel(Node& node) {
  const auto* product = dynamic_cast<const Product*>(node.op.get());
  if (product == nullptr) return;
  const auto own = std::make_shared<Product>(*product);
  own->ignores_threads = true;
  node.op = own;
}

}  // namespace

Graph ignore_threads(Graph graph, int threads) {
  for (Node& node : graph.nodes) {
    choose_own_kernel<MatMul>(node);
    choose_own_kernel<BatchedMatMul>(node);
    choose_own_kernel<GroupedProduct>(node);
    if (threads > 1 && dynamic_cast<const Convolution*>(node.op.get()) != nullptr)
      fail(Category::config,
           "train.bitwise cannot hold: a CPU's convolutions round by their threads\nSet OMP_NUM_THREADS=1.");
  }
  return graph;
}

Graph fuse_residual_norms(Graph graph) {
  return fuse(std::move(graph), {residual_norm()});
}

Graph fuse_rectified_norms(Graph graph) {
  return fuse(std::move(graph), {rectified_norm({}), rectified_norm(0), rectified_norm(1)});
}

Graph fuse_transposed_operands(Graph graph) {
  return fuse(std::move(graph), {transposed_operand()});
}

Graph fuse_bias_gradients(Graph graph) {
  return fuse(std::move(graph), {column_sum_of<ActivationBackward>(), column_sum_of<NormBackward>()});
}

}  // namespace lockstep
