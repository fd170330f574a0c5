#pragma once

#include <array>
#include <compare>

#include <lockstep/core/graph/op.h>
#include <lockstep/kernels/image_ops.h>

namespace lockstep {

/// A convolution along the height or along the width.
struct ConvAxis {
  /// The input that a tap of the kernel reads for an output. Outside 0 to `input - 1` it is padding.
  constexpr int source(int output_index, int tap) const {
    return output_index * stride - padding + tap * dilation;
  }

  auto operator<=>(const ConvAxis&) const = default;

  int input, output, kernel;
  int stride, padding, dilation;
};

/// The sizes that a convolution and its gradients share.
struct ConvShape {
  constexpr int group_inputs() const { return in_channels / groups; }
  constexpr int group_outputs() const { return out_channels / groups; }
  constexpr int64_t taps() const { return int64_t{height.kernel} * width.kernel; }
  constexpr int64_t y_pixels() const { return int64_t{batch} * height.output * width.output; }

  constexpr int64_t x_elements() const { return int64_t{batch} * height.input * width.input * in_channels; }
  constexpr int64_t y_elements() const { return y_pixels() * out_channels; }
  constexpr int64_t weight_elements() const { return taps() * out_channels * group_inputs(); }

  Shape x() const { return {batch, height.input, width.input, in_channels}; }
  Shape y() const { return {batch, height.output, width.output, out_channels}; }
  Shape weight() const { return {out_channels, group_inputs(), height.kernel, width.kernel}; }

  auto operator<=>(const ConvShape&) const = default;

  int batch, in_channels, out_channels, groups;
  ConvAxis height, width;
};

enum class ConvPass {
  forward,          ///< (x, weight, [bias]) -> y
  input_gradient,   ///< (dy, weight) -> dx
  weight_gradient,  ///< (dy, x) -> the weight's gradient, in FP32
};

/// All that a back end needs to know of one use of Convolution or ConvolutionBackward.
struct ConvProblem {
  /// The elements of the first two inputs.
  constexpr std::array<int64_t, 2> input_elements() const {
    return {pass == ConvPass::forward ? shape.x_elements() : shape.y_elements(),
            pass == ConvPass::weight_gradient ? shape.x_elements() : shape.weight_elements()};
  }

  constexpr int64_t result_elements() const {
    if (pass == ConvPass::weight_gradient) return shape.weight_elements();
    return pass == ConvPass::forward ? shape.y_elements() : shape.x_elements();
  }

  auto operator<=>(const ConvProblem&) const = default;

  ConvPass pass;
  ConvShape shape;
  DType dtype;  ///< Of the inputs.
  bool has_bias = false;
};

/// (x, weight, [bias]) -> y, all of one type. Products and the bias are summed in FP32 and rounded once.
struct Convolution final : Op {
  explicit Convolution(const ConvOptions& options) : options(options) {}

  /// For inputs that `infer` accepts.
  ConvProblem problem(std::span<const TensorSpec> inputs) const;

  std::string_view name() const override { return "conv2d"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::along(signature, {1, 2, 3});
    rule.inputs[1].assign(4, ShardingRule::kMixed);
    return rule;
  }
  void backward(Backward& pass) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  ConvOptions options;
};

/// One of Convolution's gradients: see ConvPass. The weight's can accumulate.
struct ConvolutionBackward final : Op {
  ConvolutionBackward(ConvPass pass, const ConvShape& shape) : pass(pass), shape(shape) {}

  ConvProblem problem(std::span<const TensorSpec> inputs) const { return {pass, shape, inputs[0].dtype}; }

  std::string_view name() const override;
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return pass == ConvPass::weight_gradient; }
  double flops(const Signature& signature) const override;

  ConvPass pass;
  ConvShape shape;
};

namespace cpu {
size_t workspace_bytes(const ConvProblem& problem, int threads);
}

namespace cuda {
size_t workspace_bytes(const ConvProblem& problem);
}

}  // namespace lockstep
