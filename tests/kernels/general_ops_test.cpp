#include <gtest/gtest.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/reduction/reduction.h>

// What the public ops record and refuse. Their values are in the table.
namespace lockstep::test {
namespace {

class GeneralOps : public testing::Test {
 protected:
  Tensor tensor(Shape shape, DType dtype = DType::f32) {
    return Tensor::empty(graph_, {dtype, std::move(shape)});
  }
  const Op& last_op() const { return *graph_.nodes.back().op; }

  /// The call must be written on the same line as this one.
  static void expect_refused(std::string_view words, const std::function<void()>& call,
                             Where where = Where::current()) {
    try {
      call();
      ADD_FAILURE() << "not refused: " << words;
    } catch (const Error& error) {
      EXPECT_EQ(error.category, Category::config);
      const std::string report = error.report();
      EXPECT_NE(report.find(words), std::string::npos) << report;
      EXPECT_NE(report.find(fmt::format("general_ops_test.cpp:{}", where.line())), std::string::npos)
          << report;
    }
  }

  Graph graph_;
};

TEST_F(GeneralOps, RefusalsNameTheCallersLine) {
  const Tensor x = tensor({2, 3});
  const Tensor y = tensor({3, 2});
  const Tensor half = tensor({2, 3}, DType::bf16);
  const Tensor batch = tensor({4, 3, 3});
  const Tensor classes = tensor({2}, DType::i32);
  const Tensor deep = tensor(Shape(9, 1));
  expect_refused("shapes that broadcast together", [&] { x + y; });
  expect_refused("shapes that broadcast together", [&] { if_else(y, x, 0); });
  expect_refused("at least one tensor", [&] { maximum(1, 2); });
  expect_refused("at most 8 axes", [&] { -deep; });
  expect_refused("at most 8 axes", [&] { sum(deep, {0}); });
  expect_refused("more than 8 axes", [&] { transpose(deep, 0, 1); });
  expect_refused("has no axis 2", [&] { mean(x, {2}); });
  expect_refused("named twice", [&] { max(x, {1, -1}); });
  expect_refused("floating-point", [&] { softmax(classes); });
  expect_refused("floating-point", [&] { tanh(classes); });
  expect_refused("floating-point", [&] { cast(x, DType::i32); });
  expect_refused("int32", [&] { one_hot(x, 3); });
  expect_refused("at least one class", [&] { one_hot(classes, 0); });
  expect_refused("[..., m, k]", [&] { matmul(x, x); });
  expect_refused("[..., m, k]", [&] { matmul(tensor({3}), y); });
  expect_refused("[..., m, k]", [&] { matmul(tensor({2, 3, 3}), batch); });
  expect_refused("one floating-point type", [&] { matmul(half, batch); });
  expect_refused("the shape [4, -1]", [&] { reshape(x, {4, -1}); });
  expect_refused("the shape [-1, -1]", [&] { reshape(x, {-1, -1}); });
  expect_refused("the shape [0, -1]", [&] { reshape(x, {0, -1}); });
  expect_refused("the shape [-2, -3]", [&] { reshape(x, {-2, -3}); });
  expect_refused("each axis", [&] { permute(x, {0, 0}); });
  expect_refused("each axis", [&] { permute(x, {0, 1, 1}); });
  expect_refused("2 places from 2", [&] { slice(x, 1, 2, 2); });
  expect_refused("1 places from -1", [&] { slice(x, 1, -1, 1); });
  expect_refused("at least one tensor", [&] { concat({}, 0); });
  expect_refused("differ only along", [&] { concat({x, y}, 0); });
  expect_refused("differ only along", [&] { concat({x, batch}, 0); });
  expect_refused("one type", [&] { concat({x, half}, 0); });
  expect_refused("does not broadcast", [&] { broadcast_to(x, {3}); });
}

TEST_F(GeneralOps, ResultsHaveTheDocumentedTypesAndShapes) {
  const Tensor half = tensor({2, 1, 3}, DType::bf16);
  const Tensor classes = tensor({4, 1}, DType::i32);
  EXPECT_EQ(to_string((half * 2).spec()), "bf16[2, 1, 3]");
  EXPECT_EQ(to_string((half - classes).spec()), "fp32[2, 4, 3]");
  EXPECT_EQ(to_string((classes + classes).spec()), "fp32[4, 1]");
  EXPECT_EQ(to_string((half / tensor({}, DType::f16)).spec()), "fp32[2, 1, 3]");
  EXPECT_EQ(to_string(if_else(classes, half, 0).spec()), "bf16[2, 4, 3]");
  EXPECT_EQ(to_string(mean(half, {0, -1}).spec()), "bf16[1, 1, 1]");
  EXPECT_EQ(to_string(argmax(half).spec()), "int32[2, 1]");
  EXPECT_EQ(to_string(one_hot(classes, 5).spec()), "fp32[4, 1, 5]");
  EXPECT_EQ(to_string(matmul(half, tensor({5, 1, 3, 7}, DType::bf16)).spec()), "bf16[5, 2, 1, 7]");
}

TEST_F(GeneralOps, TheOpsThatPassesLookForAreStillRecorded) {
  const Tensor x = tensor({2, 4, 6});
  x + x;
  EXPECT_EQ(typeid(last_op()), typeid(Add));
  cast(x, DType::bf16);
  EXPECT_EQ(typeid(last_op()), typeid(Cast));
  matmul(x, tensor({6, 3}));
  EXPECT_EQ(typeid(last_op()), typeid(MatMul));
}

TEST_F(GeneralOps, OnlyPlainSumsAndProductsWorkOnAShareOfTheRows) {
  const Tensor x = tensor({2, 4, 6});
  const auto shares = [&](Tensor /*recorded*/) {
    return last_op().sharding(graph_.signature_of(graph_.nodes.back()))->takes_zero_rows;
  };
  EXPECT_TRUE(shares(0.5 * x));
  EXPECT_TRUE(shares(x - x));
  EXPECT_FALSE(shares(x * tensor({2, 4, 1})));
  EXPECT_FALSE(shares(1 / x));
}

TEST_F(GeneralOps, WhatMovesNothingIsAView) {
  const Tensor x = tensor({4, 1, 6});
  reshape(x, {-1});
  transpose(x, 0, 1);
  slice(x, 0, 1, 2);
  broadcast_to(x, {1, 4, 1, 6});
  for (const Node& node : graph_.nodes) EXPECT_TRUE(node.op->is_view()) << node.op->name();
  slice(x, 2, 1, 2);
  EXPECT_FALSE(last_op().is_view());
}

TEST_F(GeneralOps, ABroadcastOperandIsNotOverwrittenThoughItHasTheResultsBytes) {
  elementwise(Formula::add, {tensor({8}), 1, tensor({2, 8}, DType::bf16)}, DType::bf16);
  EXPECT_FALSE(last_op().can_overwrite(0, 0));
  EXPECT_TRUE(last_op().can_overwrite(0, 1));
}

TEST_F(GeneralOps, AParametersGradientIsSummedStraightIntoFp32) {
  const Tensor gain = tensor({8}, DType::bf16);
  const Tensor gradient = tensor({8});
  const Tensor y = tensor({4, 8}, DType::bf16) * gain;
  differentiate(y, tensor(y.shape(), y.dtype()), {{gain, gradient}});
  ASSERT_EQ(graph_.nodes.size(), 3);
  EXPECT_EQ(graph_.signature_of(graph_.nodes[2]).inputs[0].dtype, DType::f32);
  EXPECT_EQ(graph_.nodes[2].outputs[0], gradient.id());
}

TEST_F(GeneralOps, AConditionalAssignmentToStatePassesTheVerifier) {
  StateTable states;
  const Tensor skip(graph_, states.add("skip", {DType::i32, {1}}));
  const Tensor moment(graph_, states.add("moment", {DType::f32, {100}}));
  assign_unless(skip, moment, moment * 0.9 + 1);
  Program program{states.states(), {lower(remove_dead_nodes(graph_), "update", {})}};
  plan_memory(program);
  EXPECT_EQ(program.sections[0].instructions.size(), 3);
  EXPECT_NO_THROW(verify_memory(program, {lockstep::Call{}}));
}

TEST(Walks, ReachPastTwoToTheThirtyTwo) {
  const int64_t rows = int64_t{3} << 30;
  const ReductionPlan plan({rows, 5, 7}, {1, 5, 1}, DeviceKind::cuda);
  EXPECT_EQ(plan.terms, rows * 7);
  EXPECT_EQ(plan.kept.offset(4) + plan.reduced.offset(plan.terms - 1), rows * 35 - 1);
  EXPECT_EQ(Walk::broadcasting({rows, 1}, {rows, 7}).offset(rows * 7 - 1), rows - 1);
}

}  // namespace
}  // namespace lockstep::test
