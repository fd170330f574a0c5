#include <lockstep/kernels/ops/reduction/text_pooling.h>

namespace lockstep {

std::vector<TensorSpec> PoolTexts::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 3 &&
              PackedRow::is_table(inputs[1]),
          "a floating-point [texts, length, width], and the table of its texts", inputs);
  return {{inputs[0].dtype, {inputs[1].rows(), inputs[0].columns()}}};
}

std::optional<ShardingRule> PoolTexts::sharding(const Signature& signature) const {
  constexpr int kMixed = ShardingRule::kMixed;
  const bool is_packed = signature.inputs[0].shape[0] != signature.inputs[1].rows();
  return ShardingRule{
      .inputs = {{is_packed ? kMixed : 0, is_packed ? ShardingRule::kGathered : kMixed, 1}, {0, kMixed}},
      .output = {0, 1}};
}

void PoolTexts::backward(Backward& pass) const {
  pass.add_gradient(
      0, record(PoolTextsBackward(kind), {pass.input(0), pass.input(1), pass.output_gradient()})[0]);
}

std::vector<TensorSpec> PoolTextsBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && inputs[2] == PoolTexts(kind).infer(inputs.first(2))[0],
          "what was pooled, the table of its texts, and the result's gradient", inputs);
  return {inputs[0]};
}

}  // namespace lockstep
