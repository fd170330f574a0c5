// What users are told when cuDNN refuses a convolution. Only the stand-in's refusals are known beforehand.

#include <gmock/gmock.h>

#include <lockstep/kernels/cuda/device.h>
#include <lockstep/kernels/ops/convolution/convolution.h>

namespace lockstep::cuda {
namespace {

/// What is said while a layer's three kernels are made.
std::string notices_for_layer(Device& device, DType dtype, const ConvOptions& options) {
  const TensorSpec x{dtype, {2, 9, 9, 3}};
  const TensorSpec weight{dtype, {5, 3, 3, 3}};
  const Convolution forward(options);
  const ConvShape shape = forward.problem(std::vector{x, weight}).shape;
  const TensorSpec y{dtype, shape.y()};
  const auto compile = [&](const Op& op, const std::vector<TensorSpec>& inputs) {
    device.compile(op, {inputs, op.infer(inputs), {false}});
  };
  testing::internal::CaptureStderr();
  compile(forward, {x, weight});
  compile(ConvolutionBackward(ConvPass::input_gradient, shape), {y, weight});
  compile(ConvolutionBackward(ConvPass::weight_gradient, shape), {y, x});
  return testing::internal::GetCapturedStderr();
}

TEST(CudnnConvRefusal, IsReportedOnceWithItsReason) {
  CudaDevice device(0);
  const ConvOptions refused{.stride = 2, .dilation = 2};
  EXPECT_EQ(
      notices_for_layer(device, DType::bf16, refused),
      "note: cuDNN refuses a gradient of the bf16 convolution of [2, 9, 9, 3] by [5, 3, 3, 3], so slower "
      "kernels run it: no deterministic engine takes both a stride and a dilation\n");
  EXPECT_EQ(notices_for_layer(device, DType::bf16, refused), "");
}

TEST(CudnnConvRefusal, IsSilentIfWidenedOperandsAreAccepted) {
  CudaDevice device(0);
  EXPECT_EQ(notices_for_layer(device, DType::f16, {}), "");
}

}  // namespace
}  // namespace lockstep::cuda
