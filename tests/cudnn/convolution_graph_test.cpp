// The convolutions that the back end gives cuDNN, checked by the real library. That needs no GPU.

#include <gmock/gmock.h>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/cuda/convolution/cudnn_convolution.h>

namespace lockstep::cuda {
namespace {

ConvProblem conv_problem(DType dtype, const Shape& x, const Shape& weight, const ConvOptions& options) {
  return Convolution(options).problem(std::vector<TensorSpec>{{dtype, x}, {dtype, weight}});
}

ConvProblem resnet_stem(DType dtype) {
  return conv_problem(dtype, {32, 224, 200, 3}, {64, 3, 7, 5}, {.stride = 2, .padding = {3, 2}});
}

TEST(CudnnConvGraph, EveryPassValidatesForRealModels) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    for (ConvProblem problem :
         {resnet_stem(dtype), conv_problem(dtype, {64, 28, 28, 1}, {32, 1, 3, 3}, {.padding = 1}),
          conv_problem(dtype, {32, 56, 56, 256}, {512, 256, 1, 1}, {.stride = 2}),
          conv_problem(dtype, {32, 28, 28, 96}, {96, 1, 3, 3},
                       {.padding = 2, .dilation = 2, .groups = 96})}) {
      for (const ConvPass pass : {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
        problem.pass = pass;
        problem.has_bias = pass == ConvPass::forward && problem.shape.in_channels == 1;
        SCOPED_TRACE(fmt::format("{} by {}, pass {}", name_of(dtype), to_string(problem.shape.weight()),
                                 static_cast<int>(pass)));
        for (const ConvCall& call : conv_calls(problem)) {
          EXPECT_EQ(broken_conv_rule(call, 80), std::nullopt);
          EXPECT_EQ(broken_conv_rule(call, 90), std::nullopt);
        }
      }
    }
  }
}

TEST(CudnnConvGraph, NoPassValidatesWithItsAxesExchanged) {
  for (const ConvPass pass : {ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient}) {
    ConvCall call = conv_calls(resnet_stem(DType::f32)).front();
    call.pass = pass;
    EXPECT_EQ(broken_conv_rule(call, 90), std::nullopt);
    std::swap(call.padding[0], call.padding[1]);
    EXPECT_NE(broken_conv_rule(call, 90), std::nullopt);
  }
}

TEST(CudnnConvGraph, SizesAreInPyTorchsOrderWithChannelsLastInMemory) {
  const ConvCall call = conv_calls(resnet_stem(DType::bf16)).front();
  EXPECT_EQ(call.x, (ConvView{DType::bf16, {32, 3, 224, 200}, {134400, 1, 600, 3}}));
  EXPECT_EQ(call.weight, (ConvView{DType::bf16, {64, 3, 7, 5}, {105, 1, 15, 3}}));
  EXPECT_EQ(call.y, (ConvView{DType::bf16, {32, 64, 112, 100}, {716800, 1, 6400, 64}}));
}

TEST(CudnnConvGraph, OnlyOperandsOf16BitsReachTensorCores) {
  for (const DType dtype : {DType::f32, DType::f16}) {
    ConvProblem problem = resnet_stem(dtype);
    problem.pass = ConvPass::weight_gradient;
    const std::vector<ConvCall> calls = conv_calls(problem);
    EXPECT_EQ(calls.front().x.dtype, dtype);
    EXPECT_EQ(calls.back().x.dtype, DType::f32);
    for (const ConvCall& call : calls) {
      EXPECT_EQ(call.weight.dtype, DType::f32);
      EXPECT_EQ(call.tensor_cores, dtype == DType::f16);
    }
  }
}

TEST(CudnnConvGraph, ABf16WeightsGradientWidensNothing) {
  ConvProblem problem = resnet_stem(DType::bf16);
  problem.pass = ConvPass::weight_gradient;
  const std::vector<ConvCall> calls = conv_calls(problem);
  ASSERT_EQ(calls.size(), 1);
  for (const ConvView& view : {calls[0].x, calls[0].weight, calls[0].y}) EXPECT_EQ(view.dtype, DType::bf16);
  EXPECT_TRUE(calls[0].tensor_cores);
}

}  // namespace
}  // namespace lockstep::cuda
