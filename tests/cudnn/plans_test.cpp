// The plans that the back end has the real cuDNN build, for five GPUs that are not there.

#include <gmock/gmock.h>

#include <lockstep/kernels/cuda/attention/cudnn_attention.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/convolution/cudnn_convolution.h>

#include "deviceless.h"

namespace lockstep::cuda {
namespace {

bool has_tensor_cores(const test::BuiltPlan& plan) {
  return plan.notes.contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
}

class CudnnPlans : public testing::TestWithParam<test::PaperGpu> {
 protected:
  void SetUp() override { test::plan_for(GetParam()); }

  static int sm() { return GetParam().sm; }

  /// That of the first call which cuDNN accepts, as in the back end.
  static test::BuiltPlan plan_of(const ConvProblem& problem) {
    const ConvPlanner planner = open_cudnn_convolutions(nullptr, sm());
    for (const ConvCall& call : conv_calls(problem)) {
      if (planner(call).run) return checked(test::latest_plan(), call.workspace_bytes);
    }
    ADD_FAILURE() << "cuDNN refuses every call";
    return {};
  }

  /// Empty if cuDNN refuses. Plans and notices rest on `attention_route`, so it must have foreseen that.
  static std::optional<test::BuiltPlan> plan_of(const AttentionOptions& options, int batch, int length,
                                                Direction direction) {
    const AttentionProblem problem(options, {DType::bf16, {batch, length, options.layout.packed_width()}},
                                   sm());
    const Sdpa sdpa = sdpa_calls(problem, direction).sdpa;
    const SdpaPlan plan = open_cudnn(nullptr, sm())(sdpa);
    EXPECT_EQ(plan.run != nullptr, attention_route(problem, direction).route == AttentionRoute::cudnn)
        << plan.refusal;
    if (!plan.run) return std::nullopt;
    EXPECT_TRUE(has_tensor_cores(test::latest_plan()));
    return checked(test::latest_plan(), sdpa.workspace_bytes);
  }

  static test::BuiltPlan checked(const test::BuiltPlan& plan, size_t reserved_bytes) {
    EXPECT_LE(plan.workspace_bytes, reserved_bytes);
    for (const auto note : {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                            CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_WINOGRAD,
                            CUDNN_NUMERICAL_NOTE_FFT})
      EXPECT_FALSE(plan.notes.contains(note)) << "engine " << plan.engine << " has the note " << note;
    return plan;
  }
};

INSTANTIATE_TEST_SUITE_P(, CudnnPlans, testing::ValuesIn(test::kPaperGpus),
                         testing::PrintToStringParamName());

TEST_P(CudnnPlans, LlamasAttentionAt8192FitsItsWorkspace) {
  const AttentionOptions llama{.layout = {32, 8, 128}, .scale = 0.088F};
  EXPECT_TRUE(plan_of(llama, 1, 8192, Direction::forward));
  const std::optional<test::BuiltPlan> backward = plan_of(llama, 1, 8192, Direction::backward);
  ASSERT_TRUE(backward);
  // A slice has eight heads, each with a 16-bit matrix of length by length. sm_100 keeps none.
  constexpr int64_t kMatrices = int64_t{8} * 8192 * 8192 * 2;
  EXPECT_EQ(backward->workspace_bytes >= kMatrices, sm() != 100) << backward->workspace_bytes;
}

TEST_P(CudnnPlans, BertsPaddedGradientWithDropoutIsRefusedOnlyOnSm100) {
  const AttentionOptions bert{.layout = {12, 12, 64},
                              .scale = 0.125F,
                              .dropout = {0.1F},
                              .vendor_dropout = true,
                              .bidirectional = true,
                              .padded = true};
  EXPECT_EQ(plan_of(bert, 32, 192, Direction::backward).has_value(), sm() != 100);
}

ConvShape square_layer(int batch, int side, int inputs, int outputs, int kernel, int stride = 1) {
  const ConvAxis axis{side, side / stride, kernel, stride, kernel / 2, 1};
  return {batch, inputs, outputs, 1, axis, axis};
}

ConvShape resnet50_stem(int batch) {
  return square_layer(batch, 224, 3, 64, 7, 2);
}

/// The shapes of its other 52 layers.
std::set<ConvShape> resnet50_blocks(int batch) {
  std::set<ConvShape> shapes;
  for (int side = 56, inputs = 64, width = 64; width <= 512; width *= 2) {
    const int stride = width == 64 ? 1 : 2;
    shapes.insert({square_layer(batch, side, inputs, width, 1),
                   square_layer(batch, side, width, width, 3, stride),
                   square_layer(batch, side, inputs, 4 * width, 1, stride)});
    side /= stride;
    inputs = 4 * width;
    shapes.insert({square_layer(batch, side, inputs, width, 1), square_layer(batch, side, width, width, 3),
                   square_layer(batch, side, width, inputs, 1)});
  }
  return shapes;
}

constexpr std::array kConvPasses{ConvPass::forward, ConvPass::input_gradient, ConvPass::weight_gradient};

TEST_P(CudnnPlans, ResNet50HasTensorCoresInBf16) {
  for (const ConvShape& shape : resnet50_blocks(256)) {
    for (const ConvPass pass : kConvPasses) {
      SCOPED_TRACE(fmt::format("{} by {}, pass {}", to_string(shape.x()), to_string(shape.weight()),
                               static_cast<int>(pass)));
      EXPECT_TRUE(has_tensor_cores(plan_of({pass, shape, DType::bf16})));
    }
  }
}

TEST_P(CudnnPlans, TheStemHasRoomToPadItsThreeChannels) {
  const test::BuiltPlan plan = plan_of({ConvPass::weight_gradient, resnet50_stem(512), DType::bf16});
  EXPECT_TRUE(has_tensor_cores(plan));
  EXPECT_GE(plan.workspace_bytes, 512 * 224 * 224 * 8 * 2);
}

TEST_P(CudnnPlans, WidenedFp16OperandsHaveTensorCoresToo) {
  const ConvShape shape = square_layer(256, 56, 64, 64, 3);
  EXPECT_TRUE(has_tensor_cores(plan_of({ConvPass::weight_gradient, shape, DType::f16})));
}

TEST_P(CudnnPlans, Fp32ConvolutionsAreNeverTf32) {
  for (const ConvPass pass : kConvPasses)
    EXPECT_FALSE(has_tensor_cores(plan_of({pass, square_layer(32, 56, 64, 64, 3), DType::f32})));
}

TEST_P(CudnnPlans, ADepthwiseLayerAndAStemWithABiasHaveEngines) {
  ConvShape depthwise = square_layer(32, 28, 96, 96, 3);
  depthwise.groups = 96;
  for (const ConvPass pass : kConvPasses) EXPECT_GE(plan_of({pass, depthwise, DType::bf16}).engine, 0);
  EXPECT_GE(plan_of({ConvPass::forward, resnet50_stem(32), DType::bf16, /*has_bias=*/true}).engine, 0);
}

}  // namespace
}  // namespace lockstep::cuda
