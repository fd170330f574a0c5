#include <algorithm>
#include <limits>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/convolution/convolution.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

namespace lockstep {
namespace {

/// From a kernel's first tap to its last.
int64_t dilated_size(int64_t kernel, int dilation) {
  return (kernel - 1) * dilation + 1;
}

int64_t padded_size(int64_t input, int padding) {
  return input + int64_t{2} * padding;
}

ConvAxis conv_axis(int64_t input, int64_t kernel, int stride, int padding, int dilation) {
  const int64_t output = (padded_size(input, padding) - dilated_size(kernel, dilation)) / stride + 1;
  return {narrow<int>(input), narrow<int>(output), narrow<int>(kernel), stride, padding, dilation};
}

size_t conv_workspace_bytes(const ConvProblem& problem, const Target& target) {
  return target.kind == DeviceKind::cpu ? cpu::workspace_bytes(problem, target.threads)
                                        : cuda::workspace_bytes(problem);
}

double conv_flops(const ConvShape& shape) {
  return 2 * static_cast<double>(shape.y_pixels()) * static_cast<double>(shape.weight_elements());
}

}  // namespace

ConvProblem Convolution::problem(std::span<const TensorSpec> inputs) const {
  const auto& [stride, padding, dilation, groups] = options;
  const Shape& x = inputs[0].shape;
  const Shape& weight = inputs[1].shape;
  const ConvShape shape{.batch = narrow<int>(x[0]),
                        .in_channels = narrow<int>(x[3]),
                        .out_channels = narrow<int>(weight[0]),
                        .groups = groups,
                        .height = conv_axis(x[1], weight[2], stride.height, padding.height, dilation.height),
                        .width = conv_axis(x[2], weight[3], stride.width, padding.width, dilation.width)};
  return {ConvPass::forward, shape, inputs[0].dtype, inputs.size() == 3};
}

std::vector<TensorSpec> Convolution::infer(std::span<const TensorSpec> inputs) const {
  const auto& [stride, padding, dilation, groups] = options;
  const auto require_at_least = [&](int least, std::string_view option, Pair given) {
    require(std::min(given.height, given.width) >= least,
            fmt::format("a {} of at least {} (not {} by {})", option, least, given.height, given.width),
            inputs);
  };
  require_at_least(1, "stride", stride);
  require_at_least(0, "padding", padding);
  require_at_least(1, "dilation", dilation);

  require(
      (inputs.size() == 2 || inputs.size() == 3) && inputs[0].shape.size() == 4 &&
          inputs[1].shape.size() == 4,
      "images of [batch, height, width, channels], a weight of [output channels, input channels / groups, "
      "height, width] and an optional bias",
      inputs);
  const DType dtype = inputs[0].dtype;
  const Shape& x = inputs[0].shape;
  const Shape& weight = inputs[1].shape;
  require(is_floating(dtype) && inputs[1].dtype == dtype, "operands of one floating-point type", inputs);
  require(groups >= 1 && x[3] % groups == 0 && weight[0] % groups == 0,
          fmt::format("a number of groups that divides the {} input and the {} output channels (not {})",
                      x[3], weight[0], groups),
          inputs);
  require(
      weight[1] == x[3] / groups,
      fmt::format("a weight of [{}, {}, height, width] for images whose last axis holds {} channels in {} "
                  "group{}",
                  weight[0], x[3] / groups, x[3], groups, groups == 1 ? "" : "s"),
      inputs);
  require(inputs.size() == 2 || inputs[2] == TensorSpec{dtype, {weight[0]}},
          "a bias of the operands' type with an element for each output channel", inputs);

  const int64_t height = padded_size(x[1], padding.height);
  const int64_t width = padded_size(x[2], padding.width);
  const auto [smallest, largest] =
      std::minmax({x[0], x[1], x[2], x[3], height, width, weight[0], weight[2], weight[3]});
  require(smallest >= 1 && largest <= std::numeric_limits<int>::max(), "sizes from 1 to 2^31 - 1", inputs);
  const int64_t kernel_height = dilated_size(weight[2], dilation.height);
  const int64_t kernel_width = dilated_size(weight[3], dilation.width);
  require(kernel_height <= height && kernel_width <= width,
          fmt::format("a kernel ({} by {} once dilated) that fits the image ({} by {} once padded)",
                      kernel_height, kernel_width, height, width),
          inputs);
  return {{dtype, problem(inputs).shape.y()}};
}

void Convolution::backward(Backward& pass) const {
  const Tensor x = pass.input(0);
  const Tensor weight = pass.input(1);
  const Tensor dy = pass.output_gradient();
  const ConvShape shape = problem(std::vector{x.spec(), weight.spec()}).shape;
  if (pass.needs_gradient(0)) {
    pass.add_gradient(0, record(ConvolutionBackward(ConvPass::input_gradient, shape), {dy, weight})[0]);
  }
  if (pass.needs_gradient(1)) {
    pass.add_gradient(1, record(ConvolutionBackward(ConvPass::weight_gradient, shape), {dy, x})[0]);
  }
  if (pass.input_count() == 3 && pass.needs_gradient(2)) pass.add_gradient(2, record(ColumnSum(), {dy})[0]);
}

size_t Convolution::workspace_bytes(const Signature& signature, const Target& target) const {
  return conv_workspace_bytes(problem(signature.inputs), target);
}

double Convolution::flops(const Signature& signature) const {
  return conv_flops(problem(signature.inputs).shape);
}

std::string_view ConvolutionBackward::name() const {
  return pass == ConvPass::input_gradient ? "conv2d_input_gradient" : "conv2d_weight_gradient";
}

std::vector<TensorSpec> ConvolutionBackward::infer(std::span<const TensorSpec> inputs) const {
  expect(pass != ConvPass::forward, "the pass is one of the gradients");
  const bool of_input = pass == ConvPass::input_gradient;
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && inputs[0].shape == shape.y() &&
              inputs[1] == TensorSpec{inputs[0].dtype, of_input ? shape.weight() : shape.x()},
          "the gradient of a convolution's result, and its other operand", inputs);
  return {of_input ? TensorSpec{inputs[0].dtype, shape.x()} : TensorSpec{DType::f32, shape.weight()}};
}

size_t ConvolutionBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  return conv_workspace_bytes(problem(signature.inputs), target);
}

double ConvolutionBackward::flops(const Signature& /*signature*/) const {
  return conv_flops(shape);
}

Tensor conv2d(Tensor x, Tensor weight, Tensor bias, const ConvOptions& options, Where where) {
  return record(Convolution(options), {x, weight, bias}, where)[0];
}

}  // namespace lockstep
