#include <gtest/gtest.h>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/ops/convolution/convolution.h>

// What the table's rows do not show of conv2d: its shapes, its refusals and its cost.
namespace lockstep::test {
namespace {

const TensorSpec kConvImages{DType::bf16, {2, 9, 8, 6}};
const TensorSpec kConvWeight{DType::bf16, {4, 6, 3, 3}};

testing::AssertionResult conv_refuses(const ConvOptions& options, const std::vector<TensorSpec>& inputs,
                                      std::string_view reason) {
  try {
    Convolution(options).infer(inputs);
  } catch (const Error& error) {
    if (error.category == Category::config && error.message.find(reason) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << error.report();
  }
  return testing::AssertionFailure() << "it is accepted";
}

TEST(ConvRules, TheStemOfResNetHalvesTheImage) {
  const Convolution stem({.stride = 2, .padding = 3});
  Signature signature{.inputs = {{DType::f16, {8, 224, 200, 3}}, {DType::f16, {64, 3, 7, 7}}}};
  signature.outputs = stem.infer(signature.inputs);
  EXPECT_EQ(signature.outputs, (std::vector<TensorSpec>{{DType::f16, {8, 112, 100, 64}}}));
  EXPECT_EQ(stem.flops(signature), 2.0 * (8 * 112 * 100 * 64) * (3 * 7 * 7));
}

TEST(ConvRules, OperandsMustAgree) {
  EXPECT_TRUE(conv_refuses({}, {{DType::bf16, {9, 8, 6}}, kConvWeight}, "[batch, height, width, channels]"));
  EXPECT_TRUE(conv_refuses({}, {{DType::f32, kConvImages.shape}, kConvWeight}, "one floating-point type"));
  EXPECT_TRUE(conv_refuses({}, {{DType::bf16, {2, 6, 9, 8}}, kConvWeight}, "last axis holds 8 channels"));
  EXPECT_TRUE(conv_refuses({}, {kConvImages, kConvWeight, {DType::bf16, {6}}}, "each output channel"));
  EXPECT_TRUE(conv_refuses({}, {{DType::bf16, {0, 9, 8, 6}}, kConvWeight}, "sizes from 1"));
}

TEST(ConvRules, OptionsMustSuitTheOperands) {
  const std::vector inputs{kConvImages, kConvWeight};
  EXPECT_TRUE(conv_refuses({.stride = {1, 0}}, inputs, "a stride of at least 1 (not 1 by 0)"));
  EXPECT_TRUE(conv_refuses({.padding = -1}, inputs, "a padding of at least 0"));
  EXPECT_TRUE(conv_refuses({.padding = 1 << 30}, inputs, "sizes from 1 to 2^31 - 1"));
  EXPECT_TRUE(conv_refuses({.dilation = 0}, inputs, "a dilation of at least 1"));
  EXPECT_TRUE(conv_refuses({.dilation = 4}, inputs, "(9 by 9 once dilated) that fits the image (9 by 8"));
  EXPECT_TRUE(conv_refuses({.groups = 0}, inputs, "(not 0)"));
  EXPECT_TRUE(conv_refuses({.groups = 3}, inputs, "divides the 6 input and the 4 output channels"));
  EXPECT_TRUE(conv_refuses({.groups = 2}, inputs, "a weight of [4, 3, height, width]"));
}

}  // namespace
}  // namespace lockstep::test
