#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

namespace lockstep {

std::vector<TensorSpec> Embedding::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 2 &&
              inputs[0].rows() >= shard.count && inputs[1].dtype == DType::i32,
          "a floating-point table with a row for each token, and int32 ids", inputs);
  TensorSpec rows{inputs[0].dtype, inputs[1].shape};
  rows.shape.push_back(inputs[0].columns());
  return {rows};
}

std::optional<ShardingRule> Embedding::sharding(const Signature& signature) const {
  ShardingRule rule = ShardingRule::elementwise(signature);
  const int width = rule.output.back();
  rule.summed = width + 1;
  rule.inputs = {{*rule.summed, width}, {rule.output.begin(), rule.output.end() - 1}};
  return rule;
}

void Embedding::backward(Backward& pass) const {
  const EmbeddingBackward scatter(shard, pass.input(0).spec().rows());
  pass.add_gradient(0, record(scatter, {pass.output_gradient(), pass.input(1)})[0]);
}

std::vector<TensorSpec> EmbeddingBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].rows() == inputs[1].elements(), "a row of dy for each id", inputs);
  return {{DType::f32, {table_rows, inputs[0].columns()}}};
}

size_t EmbeddingBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cpu) return 0;
  const TensorSpec& dy = signature.inputs[0];
  // The sort moves its keys back and forth between two arrays.
  return 2 * Scratch::bytes<uint64_t>(dy.rows()) +
         Scratch::bytes<float>(ceil_div(dy.rows(), kGpuChunk) * dy.columns());
}

Tensor embed(Tensor table, Tensor ids, VocabularyShard shard, Where where) {
  return record(Embedding(shard), {table, ids}, where)[0];
}

}  // namespace lockstep
