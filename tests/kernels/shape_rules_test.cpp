#include <gtest/gtest.h>

#include <lockstep/core/basic_ops.h>
#include <lockstep/kernels/columns.h>
#include <lockstep/kernels/dropout.h>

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
