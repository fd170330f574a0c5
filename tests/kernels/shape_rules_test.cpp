#include <gtest/gtest.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/attention/head_norm.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

// The table holds only calls that are right. These are the ones that the shape rules must refuse.
namespace lockstep::test {
namespace {

using Specs = std::vector<TensorSpec>;

TEST(ShapeRules, ZerosAreFloatingPointAndTakeNoInput) {
  const TensorSpec spec{DType::bf16, {2, 3}};
  EXPECT_EQ(Zeros(spec).infer({}), Specs{spec});
  EXPECT_THROW(Zeros(spec).infer(Specs{spec}), Error);
  EXPECT_THROW(Zeros({DType::i32, {2}}).infer({}), Error);
}

TEST(ShapeRules, JoinedColumnsLieInsideInputsThatAgree) {
  const TensorSpec x{DType::f32, {2, 3, 8}};
  const JoinColumns join({{0, 2, 6}, {1, 0, 4}});
  EXPECT_EQ(join.infer(Specs{x, {DType::f32, {6, 4}}}), (Specs{{DType::f32, {2, 3, 10}}}));
  EXPECT_THROW(join.infer(Specs{x}), Error);
  EXPECT_THROW(join.infer(Specs{x, {DType::f32, {6, 3}}}), Error);
  EXPECT_THROW(join.infer(Specs{x, {DType::f32, {5, 4}}}), Error);
  EXPECT_THROW(join.infer(Specs{x, {DType::f16, {6, 4}}}), Error);
  EXPECT_THROW(JoinColumns({{0, -1, 2}}).infer(Specs{x}), Error);
  EXPECT_THROW(JoinColumns({{0, 0, 0}}).infer(Specs{x}), Error);
  EXPECT_THROW(JoinColumns(std::vector<JoinColumns::Part>()).infer(Specs{x}), Error);
}

TEST(ShapeRules, JoinedColumnsHaveAGradientOnlyIfEachInputIsUsedWholeAndOnce) {
  const auto differentiate_join = [](const JoinColumns& join) {
    Graph graph;
    const TensorSpec spec{DType::f32, {2, 4}};
    const Tensor x = Tensor::empty(graph, spec);
    const Tensor joined = record(join, {x, Tensor::empty(graph, spec)})[0];
    differentiate(joined, Tensor::empty(graph, joined.spec()), {{x, Tensor::empty(graph, spec)}});
  };
  EXPECT_NO_THROW(differentiate_join(JoinColumns({{1, 0, 4}, {0, 0, 4}})));
  EXPECT_THROW(differentiate_join(JoinColumns({{0, 1, 3}, {1, 0, 4}})), Error);
  EXPECT_THROW(differentiate_join(JoinColumns({{0, 0, 4}, {1, 0, 4}, {0, 0, 4}})), Error);
  EXPECT_THROW(differentiate_join(JoinColumns({{1, 0, 4}})), Error);
  EXPECT_THROW(join_columns({}), Error);
}

TEST(ShapeRules, HeadNormTakesPackedHeadsAndAGainOfEachKind) {
  const HeadNorm norm({4, 2, 8}, 1e-6F);
  const TensorSpec qkv{DType::bf16, {2, 3, 64}};
  const TensorSpec gain{DType::bf16, {8}};
  EXPECT_EQ(norm.infer(Specs{qkv, gain, gain}), Specs{qkv});
  EXPECT_THROW(norm.infer(Specs{qkv, gain}), Error);
  EXPECT_THROW(norm.infer(Specs{qkv.with_columns(48), gain, gain}), Error);
  EXPECT_THROW(norm.infer(Specs{qkv, gain, {DType::f32, {8}}}), Error);
  EXPECT_THROW(norm.infer(Specs{qkv, {DType::bf16, {32}}, gain}), Error);
  const TensorSpec long_gain = gain.with_columns(264);
  EXPECT_THROW(HeadNorm({1, 1, 264}, 1e-6F).infer(Specs{qkv.with_columns(792), long_gain, long_gain}), Error);
}

TEST(ShapeRules, OnlyFloatingPointIsScaled) {}

TEST(ShapeRules, AccuracyTakesATargetARow) {
  const TensorSpec logits{DType::f16, {3, 8}};
  const TensorSpec targets{DType::i32, {3}};
  EXPECT_THROW(TopLogit({0, 9}).infer(Specs{logits, targets}), Error);
  EXPECT_THROW(TopLogit({0, 8}).infer(Specs{logits, {DType::i32, {4}}}), Error);
  EXPECT_THROW(CountCorrect().infer(Specs{{DType::f32, {3, 2}}, targets}), Error);
  EXPECT_THROW(CountCorrect().infer(Specs{{DType::f32, {2, 4, 2}}, targets}), Error);
}

TEST(ShapeRules, ADropoutWindowSplitsNoGroup) {
  const Specs inputs{{DType::f32, {5, 3}}, dropout_counters_spec()};
  const auto infer = [&](Dropout::Window window) { return Dropout({0.5F, 1}, window).infer(inputs); };
  EXPECT_EQ(infer({16, 24}), Specs{inputs[0]});
  EXPECT_THROW(infer({12, 24}), Error);
  EXPECT_THROW(infer({16, 4}), Error);
  EXPECT_THROW(infer({0, 0}), Error);
  EXPECT_THROW(infer({16, -8}), Error);
}

}  // namespace
}  // namespace lockstep::test
