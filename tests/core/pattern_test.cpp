#include <gtest/gtest.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/pattern.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/norm/norm.h>

namespace lockstep {
namespace {

/// Any inputs -> a vector of four.
struct Lettered final : Op {
  explicit Lettered(std::string letters) : letters(std::move(letters)) {}

  std::string_view name() const override { return letters; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> /*inputs*/) const override {
    return {{DType::f32, {4}}};
  }
  bool can_accumulate(size_t /*output*/) const override { return true; }

  std::string letters;
};

class PatternTest : public testing::Test {
 protected:
  using enum Fusion::Place;

  Tensor state(Shape shape = {4}) { return {graph, states.add("state", {DType::f32, std::move(shape)})}; }

  static Tensor call(const char* letter, const std::vector<Tensor>& inputs, Tensor into = {},
                     Write write = Write::replace) {
    return record_into({into}, write, Lettered(letter), inputs)[0];
  }

  static Pattern starting(char letter) {
    return Pattern::of<Lettered>([=](const Lettered& op) { return op.letters[0] == letter; });
  }

  /// The root, under the letters of all the matched nodes.
  static std::optional<Node> joined(const Match& match) {
    std::string letters;
    for (const Node* node : match.nodes) letters += node->op->name();
    Node fused = match[0];
    fused.op = std::make_shared<Lettered>(letters);
    return fused;
  }

  static std::string listing(const Graph& graph) {
    std::string names;
    for (const Node& node : graph.nodes)
      names += fmt::format("{}{}", names.empty() ? "" : " ", node.op->name());
    return names;
  }

  std::string b_of_a(Fusion::Place place) const {
    return listing(fuse(graph, {{starting('b').reading(0, starting('a')), place, joined}}));
  }

  StateTable states;
  Graph graph;
};

TEST_F(PatternTest, AReplacementGoesWhereItsFusionSays) {
  const Tensor a = call("a", {state()});
  call("x", {state()});
  call("b", {a});
  call("b", {call("a", {state()})});
  EXPECT_EQ(b_of_a(first), "ba x ba");
  EXPECT_EQ(b_of_a(last), "x ba ba");
  EXPECT_EQ(b_of_a(adjacent), "a x b ba");
}

TEST_F(PatternTest, OnlyTheInputAndTheOpThatThePatternNamesMatch) {
  call("b", {state(), call("a", {state()})});
  call("b", {call("x", {state()})});
  call("b", {}, state());
  EXPECT_EQ(b_of_a(last), "a b x b b");
}

TEST_F(PatternTest, AMakerDoesNotMovePastAReaderOfItsResult) {
  const Tensor a = call("a", {state()});
  call("x", {a});
  call("b", {a});
  EXPECT_EQ(b_of_a(last), "a x b");
  EXPECT_EQ(b_of_a(first), "ba x");
}

TEST_F(PatternTest, AReaderDoesNotMovePastTheMakerOfAnotherInput) {
  const Tensor a = call("a", {state()});
  call("b", {a, call("x", {state()})});
  EXPECT_EQ(b_of_a(first), "a x b");
  EXPECT_EQ(b_of_a(last), "x ba");
}

TEST_F(PatternTest, WritesToOneStateKeepTheirOrderOnlyWhereTheyOverlap) {
  const Tensor shared = state({12});
  for (const int64_t start : {2, 4}) {
    const Tensor a = call("a", {state()});
    call("x", {state()}, shared.part(start, {4}));
    call("b", {a}, shared.part(0, {4}));
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op->is_view(); });
  EXPECT_EQ(b_of_a(first), "a x b ba x");
}

TEST_F(PatternTest, AValueThatIsOverwrittenOrAddedToHasNoSingleMaker) {
  const Tensor overwritten = call("a", {state()});
  call("b", {call("x", {state()}, overwritten)});
  call("b", {call("a", {state()}, state(), Write::accumulate)});
  EXPECT_EQ(b_of_a(last), "a x b a b");
}

TEST_F(PatternTest, ATreeIsMatchedInTheOrderOfItsPattern) {
  const Tensor update = call("b", {call("a", {state()})});
  call("s", {call("w", {state()}), update});
  const Pattern lora =
      starting('s').reading(0, starting('w')).reading(1, starting('b').reading(0, starting('a')));
  EXPECT_EQ(listing(fuse(graph, {{lora, last, joined}})), "swba");
}

TEST_F(PatternTest, AChainFusesUpToAValueThatOthersRead) {
  const Tensor shared = call("e", {call("e", {call("e", {state()})})});
  const Tensor kept = call("e", {call("e", {shared})}, state());
  call("e", {kept});
  call("x", {shared});
  const Fusion link{starting('e').reading(0, starting('e')), last, [](const Match& match) {
                      return match.is_internal(match[1].outputs[0]) ? joined(match) : std::nullopt;
                    }};
  EXPECT_EQ(listing(fuse(graph, {link})), "eee ee e x");
}

TEST_F(PatternTest, EachNodeIsTriedOnceHoweverFarItsMakerIs) {
  constexpr size_t kPairs = 2000;
  std::vector<Tensor> made(kPairs);
  for (Tensor& a : made) a = call("a", {state()});
  for (const Tensor a : made) call("b", {a});
  size_t tries = 0;
  const Pattern counted = Pattern::of<Lettered>([&](const Lettered& /*op*/) { return ++tries > 0; });
  EXPECT_EQ(fuse(graph, {{starting('b').reading(0, counted), first, joined}}).nodes.size(), kPairs);
  EXPECT_EQ(tries, kPairs);
}

TEST_F(PatternTest, AnAddBeforeANormIsFusedAndItsSumStaysReadable) {
  const Tensor sum = state({2, 8}) + state({2, 8});
  const Tensor y = rms_norm(sum, state({8}), 1e-6F);
  graph = fuse_residual_norms(std::move(graph));
  ASSERT_EQ(listing(graph), "rms_norm");
  EXPECT_EQ(graph.nodes[0].outputs.front(), y.id());
  EXPECT_EQ(graph.nodes[0].outputs.back(), sum.id());
}

TEST_F(PatternTest, ABackwardKernelTakesOneColumnSumOfItsResult) {
  const Tensor dx = record(ActivationBackward(ActivationKind::relu, 0), {state({2, 4}), state({2, 4})})[0];
  call("x", {dx});
  const Tensor total = record_into({state()}, Write::accumulate, ColumnSum(), {dx})[0];
  record(ColumnSum(), {dx});
  graph = fuse_bias_gradients(std::move(graph));
  ASSERT_EQ(listing(graph), "relu x column_sum");
  EXPECT_EQ(graph.nodes[0].outputs, (std::vector{dx.id(), total.id()}));
  EXPECT_EQ(graph.nodes[0].accumulates, (std::vector{false, true}));
}

TEST_F(PatternTest, ANormDoesNotTakeTheColumnSumForItsOwnBias) {
  const std::vector<Tensor> gradients =
      record(NormBackward(NormKind::layer), {state({2, 4}), state({2, 4}), state(), state({2, 2})});
  record_into({gradients[2]}, Write::accumulate, ColumnSum(), {gradients[0]});
  EXPECT_EQ(listing(fuse_bias_gradients(graph)), "layer_norm column_sum");
}

}  // namespace
}  // namespace lockstep
