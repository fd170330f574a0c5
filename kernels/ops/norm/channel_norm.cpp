#include <numeric>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>
#include <lockstep/kernels/ops/norm/channel_norm_math.h>

namespace lockstep {
namespace {

TensorSpec stack_of(int64_t count, TensorSpec spec) {
  spec.shape.insert(spec.shape.begin(), count);
  return spec;
}

Tensor from_all_ranks(const ChannelNorm& norm, Tensor own) {
  return norm.gather ? norm.gather(own) : own.part(0, stack_of(1, own.spec()).shape);
}

bool stacks_statistics(const ChannelNorm& norm, const TensorSpec& stack, int64_t kinds) {
  return stack.dtype == DType::f32 && stack.shape.size() == (norm.per_sample ? 4U : 3U) &&
         stack.shape[1] == kinds && stack.columns() % norm.group_width == 0;
}

/// For a first output that each part of the rows has its own copy of, until all are done.
size_t partial_results_bytes(const ChannelNorm& norm, const Signature& signature, const Target& target) {
  const ChannelLayout layout(signature.inputs[0], norm.per_sample, target.kind);
  return Scratch::bytes<float>(layout.parts * signature.outputs[0].elements());
}

}  // namespace

TensorSpec ChannelNormOp::check_samples(std::span<const TensorSpec> inputs, size_t present_index) const {
  require(!inputs.empty() && is_floating(inputs[0].dtype) && inputs[0].shape.size() >= 2 &&
              inputs[0].elements() > 0,
          "a floating-point [batch, ..., channels]", inputs);
  const TensorSpec& x = inputs[0];
  require(inputs.size() <= present_index ||
              (inputs.size() == present_index + 1 && inputs.back() == TensorSpec{DType::f32, {x.shape[0]}}),
          "an FP32 [batch] that says which samples are present", inputs);
  return {DType::f32, norm.per_sample ? Shape{x.shape[0], x.columns()} : Shape{x.columns()}};
}

std::vector<TensorSpec> ChannelMoments::infer(std::span<const TensorSpec> inputs) const {
  return {stack_of(3, check_samples(inputs, 1))};
}

size_t ChannelMoments::workspace_bytes(const Signature& signature, const Target& target) const {
  return partial_results_bytes(norm, signature, target);
}

std::vector<TensorSpec> PoolMoments::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && stacks_statistics(norm, inputs[0], 3),
          "all ranks' moments, stacked along a new first axis", inputs);
  const TensorSpec statistic{DType::f32, {inputs[0].shape.begin() + 2, inputs[0].shape.end()}};
  return {statistic, statistic, {DType::f32, {1}}};
}

std::vector<TensorSpec> NormaliseChannels::infer(std::span<const TensorSpec> inputs) const {
  require(!adds_residual || (norm.rectifies && inputs.size() > 1 && inputs[0] == inputs[1]),
          "a residual that is like x", inputs);
  inputs = inputs.subspan(place_of_x());
  const TensorSpec statistic = check_samples(inputs, 6);
  const TensorSpec& x = inputs[0];
  require(inputs.size() >= 5 && inputs[1] == TensorSpec{x.dtype, {x.columns()}} && inputs[2] == inputs[1],
          "x, a gain and a bias of x's type with an element for each channel, and the statistics", inputs);
  require(inputs[3] == statistic && inputs[4] == statistic,
          fmt::format("a mean and a variance that are {}", to_string(statistic)), inputs);
  return {x};
}

void NormaliseChannels::backward(Backward& pass) const {
  const size_t first = place_of_x();
  const auto input = [&](size_t index) {
    return first + index < pass.input_count() ? pass.input(first + index) : Tensor();
  };
  const Tensor x = input(0);
  const Tensor gain = input(1);
  const Tensor bias = input(2);
  const Tensor mean = input(3);
  const Tensor variance = input(4);
  const Tensor count = input(5);
  const Tensor present = input(6);

  // Without a residual, the kernels tell from x where the result was positive.
  Tensor dy = pass.output_gradient();
  ChannelNorm rest = norm;
  if (adds_residual) {
    dy = if_else(pass.output(), dy, 0);
    pass.add_gradient(0, dy);
    rest.rectifies = false;
  }
  const auto sums = record(ChannelGradientSums(rest), {dy, x, gain, bias, mean, variance, present});
  pass.add_gradient(first + 1, sums[1]);
  pass.add_gradient(first + 2, sums[2]);
  const Tensor means =
      count ? record(PoolGradientSums(rest), {from_all_ranks(rest, sums[0]), gain, count})[0] : Tensor();
  pass.add_gradient(
      first, record(NormaliseChannelsBackward(rest), {dy, x, gain, bias, mean, variance, means, present})[0]);
}

Tensor NormaliseChannels::remake(std::span<const Tensor> inputs, std::span<const Tensor> /*outputs*/) const {
  return adds_residual ? Tensor() : record(*this, {inputs.begin(), inputs.end()})[0];
}

TensorSpec ChannelNormOp::check_backward(std::span<const TensorSpec> inputs, size_t present_index) const {
  TensorSpec statistic = check_samples(inputs, present_index);
  const TensorSpec& dy = inputs[0];
  require(inputs.size() >= 6 && inputs[1] == dy && inputs[2] == TensorSpec{dy.dtype, {dy.columns()}} &&
              inputs[3] == inputs[2] && inputs[4] == statistic && inputs[5] == statistic,
          "dy, x, the gain, the bias, the mean and the variance", inputs);
  return statistic;
}

std::vector<TensorSpec> ChannelGradientSums::infer(std::span<const TensorSpec> inputs) const {
  const TensorSpec statistic = check_backward(inputs, 6);
  const TensorSpec vector{DType::f32, {statistic.columns()}};
  return {stack_of(2, statistic), vector, vector};
}

size_t ChannelGradientSums::workspace_bytes(const Signature& signature, const Target& target) const {
  return partial_results_bytes(norm, signature, target);
}

std::vector<TensorSpec> PoolGradientSums::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && stacks_statistics(norm, inputs[0], 2) &&
              inputs[1].shape == Shape{inputs[0].columns()} && inputs[2] == TensorSpec{DType::f32, {1}},
          "all ranks' sums, stacked along a new first axis, then the gain and the count", inputs);
  return {{DType::f32, {inputs[0].shape.begin() + 1, inputs[0].shape.end()}}};
}

std::vector<TensorSpec> NormaliseChannelsBackward::infer(std::span<const TensorSpec> inputs) const {
  const TensorSpec statistic = check_backward(inputs, 7);
  require(inputs.size() == 6 || inputs[6] == stack_of(2, statistic), "the means of the gradient, if any",
          inputs);
  return {inputs[0]};
}

BatchNormResult normalise_channels(const ChannelNorm& norm, Tensor x, Tensor gain, Tensor bias,
                                   Tensor present, Where where) {
  const auto by_sample = [](const Signature& signature) {
    std::vector<int> others(signature.inputs[0].shape.size() - 1);
    std::iota(others.begin(), others.end(), 1);
    return ShardingRule::along(signature, others);
  };
  BatchNormResult result;
  const auto body = [&] {
    const Tensor moments = detach(record(ChannelMoments(norm), {x, present}, where)[0]);
    const auto pooled = record(PoolMoments(norm), {from_all_ranks(norm, moments)}, where);
    result = {.mean = pooled[0], .variance = pooled[1], .count = pooled[2]};
    return record(NormaliseChannels(norm),
                  {x, gain, bias, result.mean, result.variance, result.count, present}, where)[0];
  };
  result.y = record_manually(norm.name, {x, gain, bias}, by_sample, body, where);
  return result;
}

BatchNormResult batch_norm(Tensor x, Tensor gain, Tensor bias, Tensor present, float epsilon,
                           const GatherFromRanks& gather, Where where) {
  return normalise_channels({.name = "batch_norm", .epsilon = epsilon, .gather = gather}, x, gain, bias,
                            present, where);
}

Tensor batch_norm_with(Tensor x, Tensor gain, Tensor bias, Tensor mean, Tensor variance, float epsilon,
                       Where where) {
  return record(NormaliseChannels({.name = "batch_norm", .epsilon = epsilon}),
                {x, gain, bias, mean, variance}, where)[0];
}

Tensor group_norm(Tensor x, int groups, Tensor gain, Tensor bias, float epsilon, Where where) {
  const int64_t channels = x.spec().columns();
  if (groups <= 0 || channels % groups != 0) {
    refuse_call(x.graph(), "group_norm",
                fmt::format("the {} channels of {} do not make {} equal groups", channels,
                            to_string(x.spec()), groups),
                where);
  }
  const ChannelNorm norm{
      .name = "group_norm", .epsilon = epsilon, .per_sample = true, .group_width = channels / groups};
  return normalise_channels(norm, x, gain, bias, /*present=*/{}, where).y;
}

}  // namespace lockstep
