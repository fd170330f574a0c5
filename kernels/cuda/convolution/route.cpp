#include <algorithm>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cuda/convolution/route.h>

namespace lockstep::cuda {
namespace {

ConvView channels_last(DType dtype, int64_t count, int64_t channels, int64_t height, int64_t width) {
  return {
      dtype, {count, channels, height, width}, {height * width * channels, 1, width * channels, channels}};
}

/// Engines for tensor cores copy images whose channels do not fill 16-byte vectors, and pad them. Before
/// sm_90, those for weight gradients also copy all FP32 images. With no room for that they are passed over.
size_t copied_image_bytes(const ConvProblem& problem, DType operands) {
  if (problem.dtype == DType::f32) return 0;
  const ConvShape& shape = problem.shape;
  const auto copy_of = [&](int64_t elements, int64_t channels) -> size_t {
    if (channels % 8 == 0 && operands != DType::f32) return 0;
    return elements / channels * round_up(channels, 8) * size_of(operands);
  };
  return copy_of(shape.x_elements(), shape.in_channels) + copy_of(shape.y_elements(), shape.out_channels);
}

/// A cap, since only cuDNN can say what a plan takes. Beside those copies, there is room for the partial
/// results of a split sum.
size_t conv_plan_bytes(const ConvProblem& problem, DType operands) {
  constexpr size_t kMost = size_t{256} << 20;
  constexpr size_t kCountersAndPadding = size_t{256} << 10;
  constexpr int64_t kSplits = 32;
  const ConvShape& shape = problem.shape;
  const int64_t floats = 2 * (shape.x_elements() + shape.y_elements()) + kSplits * shape.weight_elements();
  return round_up(copied_image_bytes(problem, operands), kAlignment) +
         std::min(kMost, kCountersAndPadding + Scratch::bytes<float>(floats));
}

ConvCall conv_call(const ConvProblem& problem, DType operands, DType result) {
  const auto& [batch, in_channels, out_channels, groups, height, width] = problem.shape;
  const auto type_of_result_of = [&](ConvPass pass) { return problem.pass == pass ? result : operands; };
  return {.pass = problem.pass,
          .x = channels_last(type_of_result_of(ConvPass::input_gradient), batch, in_channels, height.input,
                             width.input),
          .weight = channels_last(type_of_result_of(ConvPass::weight_gradient), out_channels,
                                  in_channels / groups, height.kernel, width.kernel),
          .y = channels_last(type_of_result_of(ConvPass::forward), batch, out_channels, height.output,
                             width.output),
          .stride = {height.stride, width.stride},
          .padding = {height.padding, width.padding},
          .dilation = {height.dilation, width.dilation},
          .tensor_cores = problem.dtype != DType::f32,
          .workspace_bytes = conv_plan_bytes(problem, operands)};
}

/// The plan's workspace, and the copies that stand between the op's tensors and cuDNN.
size_t conv_call_bytes(const ConvProblem& problem, const ConvCall& call) {
  const auto [first, second] = problem.input_elements();
  const bool widens = call.first().dtype != problem.dtype;
  const bool of_weight = problem.pass == ConvPass::weight_gradient;
  size_t bytes = call.workspace_bytes;
  if (widens) bytes += Scratch::bytes<float>(first);
  if (widens || !of_weight) bytes += Scratch::bytes<float>(second);
  if (of_weight || call.result().dtype != problem.dtype)
    bytes += Scratch::bytes<float>(problem.result_elements());
  return bytes;
}

}  // namespace

std::vector<ConvCall> conv_calls(const ConvProblem& problem) {
  const bool needs_fp32 =
      problem.has_bias || (problem.pass == ConvPass::weight_gradient && problem.dtype == DType::f16);
  if (!needs_fp32 || problem.dtype == DType::f32) return {conv_call(problem, problem.dtype, problem.dtype)};
  return {conv_call(problem, problem.dtype, DType::f32), conv_call(problem, DType::f32, DType::f32)};
}

int64_t weight_gradient_partials(const ConvShape& shape) {
  constexpr int64_t kShortestRun = 64;
  constexpr int64_t kThreadsThatFillAGpu = 1 << 19;
  return std::min(ceil_div(shape.y_pixels(), kShortestRun),
                  ceil_div(kThreadsThatFillAGpu, shape.weight_elements()));
}

size_t workspace_bytes(const ConvProblem& problem) {
  size_t most = 0;
  if (problem.pass == ConvPass::weight_gradient) {
    most = Scratch::bytes<float>(weight_gradient_partials(problem.shape) * problem.shape.weight_elements());
  }
  for (const ConvCall& call : conv_calls(problem)) most = std::max(most, conv_call_bytes(problem, call));
  return most;
}

}  // namespace lockstep::cuda
