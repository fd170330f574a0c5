#include <lockstep/kernels/ops/experts/routing.h>

namespace lockstep {

std::vector<TensorSpec> TopK::infer(std::span<const TensorSpec> inputs) const {
  require(!inputs.empty() && inputs[0].dtype == DType::f32 && !inputs[0].shape.empty(), "fp32 scores",
          inputs);
  const int64_t experts = inputs[0].columns();
  const auto [chosen, groups, kept] = options;
  require(inputs.size() == 1 || (inputs.size() == 2 && inputs[1] == TensorSpec{DType::f32, {experts}}),
          "at most a bias for each score", inputs);
  require(kept >= 1 && kept <= groups && groups <= kMostExpertGroups && experts % groups == 0 &&
              (kept == groups || experts >= int64_t{2} * groups),
          fmt::format("at most {} equal groups, of at least two if only some are kept", kMostExpertGroups),
          inputs);
  require(chosen >= 1 && chosen <= experts / groups * kept, "enough scores to choose from", inputs);
  const TensorSpec values = inputs[0].with_columns(chosen);
  return {values, {DType::i32, values.shape}};
}

std::optional<ShardingRule> TopK::sharding(const Signature& signature) const {
  return ShardingRule::along(signature, {-1});
}

void TopK::backward(Backward& pass) const {
  pass.add_gradient(
      0, record(TopKBackward(pass.input(0).size(-1)), {pass.output_gradient(), pass.output(1)})[0]);
}

std::vector<TensorSpec> TopKBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].dtype == DType::f32 &&
              inputs[1] == TensorSpec{DType::i32, inputs[0].shape},
          "an fp32 gradient and as many indices", inputs);
  return {inputs[0].with_columns(experts)};
}

std::vector<TensorSpec> CountChoices::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() >= 2 && inputs[0].dtype == DType::i32 && inputs[0].shape.size() == 3 &&
              inputs[1] == TensorSpec{DType::i32, {inputs[0].shape[0], inputs[0].shape[1]}},
          "int32 choices [batch, length, chosen] and targets [batch, length]", inputs);
  require(inputs.size() == 2 || (inputs.size() == 3 && PackedRow::is_table(inputs[2])),
          "at most a table of packed rows besides", inputs);
  require(experts >= 1 && experts <= kMostExperts, fmt::format("1 to {} experts", kMostExperts), inputs);
  return {{DType::f32, {inputs.back().shape[0], experts}}, inputs[1]};
}

std::vector<TensorSpec> SortChoices::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::i32 && inputs[0].shape.size() == 2 &&
              inputs[0].elements() <= INT32_MAX / 2,
          "fewer than 2^30 int32 choices [tokens, chosen]", inputs);
  require(count >= 1 && count <= kMostExperts, fmt::format("1 to {} experts", kMostExperts), inputs);
  const int64_t room = inputs[0].rows() * std::min<int64_t>(inputs[0].columns(), count);
  return {{DType::i32, {count + 1}}, {DType::i32, {room}}, inputs[0]};
}

size_t SortChoices::workspace_bytes(const Signature& signature, const Target& target) const {
  const bool is_on_gpu = target.kind == DeviceKind::cuda;
  return Scratch::bytes<int32_t>((is_on_gpu ? ceil_div(signature.inputs[0].elements(), kGpuSegment) : 1) *
                                 count);
}

}  // namespace lockstep
