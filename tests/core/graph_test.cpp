#include <bit>
#include <cmath>

#include <gtest/gtest.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

#include "support/failure.h"

namespace lockstep {
namespace {

using Names = std::vector<std::string_view>;

class GraphTest : public testing::Test {
 protected:
  Tensor state(Shape shape, DType dtype = DType::f32) {
    return {graph, states.add("state", {dtype, std::move(shape)})};
  }

  Leaf leaf(const Shape& shape, DType dtype = DType::f32) { return {state(shape, dtype), state(shape)}; }

  Names ops() const {
    Names names;
    for (const Node& node : graph.nodes) names.push_back(node.op->name());
    return names;
  }

  StateTable states;
  Graph graph;
};

TEST_F(GraphTest, AShapeErrorNamesTheOpTheInputsTheModuleAndTheLine) {
  const ModuleScope inside(graph, "model.layers.2.mlp");
  const uint32_t line = Where::current().line() + 1;
  const Error error = failure_of([&] { linear(state({4, 8}), state({16, 9})); });
  EXPECT_EQ(error.category, Category::config);
  EXPECT_EQ(error.message,
            "matmul takes operands whose inner sizes agree, but got (fp32[4, 8], fp32[16, 9])");
  EXPECT_EQ(error.operation,
            fmt::format("matmul in model.layers.2.mlp, at {}:{}", Where::current().file_name(), line));
}

TEST_F(GraphTest, ABackwardNodeKeepsTheModuleAndLineOfItsForwardCall) {
  const Leaf weight = leaf({3, 8});
  Tensor y;
  {
    const ModuleScope inside(graph, "head");
    y = linear(state({4, 8}), weight.value);
  }
  differentiate(y, state({4, 3}), {weight});
  ASSERT_EQ(graph.nodes.size(), 2U);  // the input is no leaf, so it gets no gradient
  EXPECT_EQ(describe("matmul", graph.nodes[1].origin), "matmul (backward) in head");
  EXPECT_EQ(graph.nodes[1].origin.source.line(), graph.nodes[0].origin.source.line());
}

TEST_F(GraphTest, ATiedWeightsGradientIsWrittenOnceAndThenAddedToWithNoTemporary) {
  const Leaf weight = leaf({8, 8}, DType::bf16);
  const Tensor y = linear(linear(state({4, 8}, DType::bf16), weight.value), weight.value);
  differentiate(y, state({4, 8}, DType::bf16), {weight});

  std::vector<bool> accumulates;
  for (const Node& node : graph.nodes) {
    EXPECT_EQ(node.op->name(), "matmul");
    if (node.outputs[0] == weight.gradient.id()) accumulates.push_back(node.accumulates[0]);
  }
  EXPECT_EQ(accumulates, (std::vector{false, true}));
}

TEST_F(GraphTest, AGradientThatIsSharedIsCopiedToItsLeaf) {
  const Leaf a = leaf({4});
  const Leaf b = leaf({4});
  differentiate(a.value + b.value, state({4}), {a, b});
  EXPECT_EQ(ops(), (Names{"add", "cast", "cast"}));
}

TEST_F(GraphTest, AnOpWithoutAGradientIsRefused) {
  const Leaf x = leaf({4, 3});
  const Tensor sum = record(ColumnSum(), {x.value})[0];
  EXPECT_TRUE(failure_of([&] {
                differentiate(sum, state({3}), {x});
              }).message.starts_with("column_sum has no gradient"));
}

TEST_F(GraphTest, ATermThatARuleGivesToTwoLeavesReachesBoth) {
  const Leaf first = leaf({8});
  const Leaf second = leaf({8});
  const Tensor y = with_gradient(state({4, 8}), {first.value, second.value}, [](Backward& pass) {
    const Tensor term = record(ColumnSum(), {pass.output_gradient()})[0];
    pass.add_gradient(1, term);
    pass.add_gradient(2, term);
  });
  differentiate(y, state({4, 8}), {first, second});
  ASSERT_EQ(ops(), (Names{"custom_gradient", "column_sum", "cast", "cast"}));
  for (const auto& [copy, gradient] : {std::pair{2, first.gradient}, {3, second.gradient}}) {
    EXPECT_EQ(graph.nodes[copy].inputs, graph.nodes[1].outputs);
    EXPECT_EQ(graph.nodes[copy].outputs[0], gradient.id());
  }
}

TEST_F(GraphTest, AUsersMistakeInARuleIsAConfigError) {
  const Leaf x = leaf({4});
  const auto rule = [&](Backward& pass) { pass.add_gradient(1, state({5})); };
  const auto is_refused = [](const auto& action, std::string_view words) {
    const Error error = failure_of(action);
    EXPECT_EQ(error.category, Category::config);
    return mentions(error, words);
  };
  EXPECT_TRUE(is_refused([&] { differentiate(with_gradient(state({4}), {x.value}, rule), state({4}), {x}); },
                         "[5] to the input [4]"));
  EXPECT_TRUE(is_refused([&] { with_gradient(state({4}), {Tensor(), x.value}, rule); }, "last inputs"));
  EXPECT_TRUE(is_refused([] { relu(Tensor()); }, "absent"));
}

TEST_F(GraphTest, AResultThatBackwardSuppliesLeavesItsForwardNodesDead) {
  const Leaf x = leaf({4});
  const Tensor y = with_gradient(cast(x.value, DType::bf16), {x.value}, [&](Backward& pass) {
    pass.supply_output(pass.output_gradient() + pass.output_gradient());
  });
  const Tensor result = differentiate(y, state({4}, DType::bf16), {x});
  record_into({state({4})}, Write::replace, Cast(DType::f32), {result});
  graph = remove_dead_nodes(graph);
  EXPECT_EQ(ops(), (Names{"add", "cast"}));
}

TEST(Error, ReportsEveryFieldThatIsKnown) {
  Error error(Category::data, "token 9 is outside the vocabulary of 5\nin a.h5");
  EXPECT_EQ(error.report(), "error[data]: token 9 is outside the vocabulary of 5\n  in a.h5");
  error.rank = 3;
  error.step = 1200;
  error.operation = "embedding";
  EXPECT_EQ(
      error.report(),
      "error[data] rank 3, step 1200: token 9 is outside the vocabulary of 5\n  in a.h5\n  in embedding");
}

float rounded_to(DType dtype, float value) {
  uint16_t half = 0;
  convert(&value, DType::f32, &half, dtype, 1);
  convert(&half, dtype, &value, DType::f32, 1);
  return value;
}

TEST(DType, TheTableSaysHowEachPrecisionRounds) {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    const auto roundoff = static_cast<float>(info_of(dtype).unit_roundoff);
    for (const float power : {1.0F, std::ldexp(1.0F, info_of(dtype).lowest_exponent)}) {
      EXPECT_EQ(rounded_to(dtype, power * (1 + roundoff)), power);
      EXPECT_EQ(rounded_to(dtype, power * (1 + 2 * roundoff)), power * (1 + 2 * roundoff));
    }
  }
}

TEST(Convert, RefusesIntegersByName) {
  EXPECT_EQ(failure_of([] { convert(nullptr, DType::i32, nullptr, DType::f32, 0); }).message,
            "a conversion does not take int32");
}

TEST(Convert, RoundsToNearestEvenAndKeepsWhatIsNotFinite) {
  EXPECT_EQ(rounded_to(DType::bf16, 1 + 0x1p-8F), 1);
  EXPECT_EQ(rounded_to(DType::bf16, 1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(rounded_to(DType::f16, 2049), 2048);
  EXPECT_EQ(rounded_to(DType::f16, 2051), 2052);
  EXPECT_EQ(rounded_to(DType::f16, 65520), INFINITY);
  EXPECT_TRUE(std::isnan(rounded_to(DType::bf16, std::bit_cast<float>(0x7F800001))));
}

}  // namespace
}  // namespace lockstep
