#include <algorithm>
#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include <lockstep/kernels/check/guarded_call.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

// What the table cannot say of attention: the calls that are refused, estimates, and equal bits across calls.
namespace lockstep::cases {
namespace {

using AttentionSpecs = std::vector<TensorSpec>;

TEST(AttentionRules, PositionsComeLastAndOnlyWithDocuments) {
  const TensorSpec qkv{DType::f32, {2, 5, 32}};
  const TensorSpec positions{DType::i32, {2, 5}};
  const TensorSpec counters = dropout_counters_spec();
  const auto infer = [](bool in_documents, float dropout, const AttentionSpecs& inputs) {
    return Attention({.layout = {2, 1, 8}, .dropout = {dropout, 1}, .in_documents = in_documents})
        .infer(inputs);
  };
  EXPECT_EQ(infer(true, 0.5F, {qkv, counters, positions}), infer(false, 0, {qkv}));
  EXPECT_THROW(infer(true, 0.5F, {qkv, positions, counters}), Error);
  EXPECT_THROW(infer(true, 0, {qkv}), Error);
  EXPECT_THROW(infer(false, 0, {qkv, positions}), Error);
  EXPECT_THROW(infer(true, 0, {qkv, {DType::i32, {10}}}), Error);
  EXPECT_THROW(infer(true, 0, {qkv, {DType::f32, {2, 5}}}), Error);
  EXPECT_THROW(Attention({.layout = {2, 1, 8}, .window = -1}).infer(AttentionSpecs{qkv}), Error);
}

TEST(AttentionRules, PositionsDecideWhetherThereAreDocuments) {
  Graph graph;
  const Tensor qkv = Tensor::empty(graph, {DType::f32, {2, 5, 32}});
  const auto last_is_in_documents = [&] {
    return dynamic_cast<const Attention&>(*graph.nodes.back().op).options.in_documents;
  };
  causal_attention(qkv, {.layout = {2, 1, 8}}, {}, Tensor::empty(graph, {DType::i32, {2, 5}}));
  EXPECT_TRUE(last_is_in_documents());
  causal_attention(qkv, {.layout = {2, 1, 8}, .in_documents = true}, {});
  EXPECT_FALSE(last_is_in_documents());
}

TEST(AttentionRules, FlopsCountOnlyTheWindow) {
  const auto flops = [](int window) {
    return Attention({.layout = {2, 1, 8}, .window = window}).flops({.inputs = {{DType::f32, {3, 100, 32}}}});
  };
  constexpr double kForEachScore = 3 * 2 * 8 * 4;  // samples, heads, elements, and two multiply-adds
  EXPECT_EQ(flops(0), kForEachScore * 100 * 100 / 2);
  EXPECT_EQ(flops(500), flops(0));
  EXPECT_EQ(flops(10), kForEachScore * (10.0 * 10 / 2 + 90 * 10));
}

TEST(AttentionRules, TheCacheTakesOneRowOfTokensWithTheirPlaces) {
  const AttentionOptions options{.layout = {2, 1, 8}};
  const CachedAttention op(options, 3, 40);
  const TensorSpec qkv{DType::bf16, {1, 5, 32}};
  const TensorSpec places{DType::i32, {1, 5}};
  const AttentionSpecs inputs{qkv, places, places};
  EXPECT_EQ(op.infer(inputs), (AttentionSpecs{{DType::bf16, {1, 5, 16}}, op.cache_spec(DType::bf16)}));
  EXPECT_THROW(op.infer(AttentionSpecs{qkv, places}), Error);
  EXPECT_THROW(op.infer(AttentionSpecs{qkv, places, {DType::i32, {1, 4}}}), Error);
  EXPECT_THROW(op.infer(AttentionSpecs{{DType::bf16, {2, 5, 32}}, places, places}), Error);
  EXPECT_THROW(op.infer(AttentionSpecs{{DType::bf16, {1, 5, 24}}, places, places}), Error);
  EXPECT_THROW(CachedAttention(options, 0, 40).infer(inputs), Error);
  EXPECT_THROW(CachedAttention(options, 3, 0).infer(inputs), Error);
  EXPECT_THROW(CachedAttention({.layout = {2, 1, 8}, .dropout = {0.5F, 1}}, 3, 40).infer(inputs), Error);
}

/// The bits of a sequence's results when it goes into an empty cache `piece` tokens at a time.
Bytes attend_in_pieces(const CachedAttention& op, const Array& qkv, int64_t piece, int threads) {
  cpu::CpuDevice device(threads);
  const DType dtype = qkv.spec.dtype;
  const int64_t width = qkv.spec.columns();
  Bytes cache = encode(Values(op.cache_spec(dtype).elements(), NAN), dtype);
  Bytes results;
  for (int64_t first = 0; first < qkv.spec.rows(); first += piece) {
    const int64_t count = std::min(piece, qkv.spec.rows() - first);
    const auto start = qkv.values.begin() + first * width;
    Values positions(count);
    std::iota(positions.begin(), positions.end(), first);
    const AttentionSpecs inputs{
        {dtype, {1, count, width}}, {DType::i32, {1, count}}, {DType::i32, {1, count}}};
    const AttentionSpecs outputs = op.infer(inputs);
    const Call call{&op,
                    {inputs, outputs, {false, true}},
                    {encode({start, start + count * width}, dtype), encode(Values(count, 0), DType::i32),
                     encode(positions, DType::i32)},
                    {Bytes(outputs[0].bytes()), cache}};
    const std::vector<Bytes> got = GuardedCall(device, call).run();
    results.insert(results.end(), got[0].begin(), got[0].end());
    cache = got[1];
  }
  return results;
}

TEST(CachedAttention, BitsDependOnNeitherTheOtherTokensNorTheThreads) {
  for (const int window : {0, 70}) {
    for (const HeadLayout layout : {HeadLayout{2, 2, 32}, HeadLayout{3, 1, 20}}) {
      const CachedAttention op({.layout = layout, .scale = 0.2F, .window = window}, 1, 340);
      Array qkv{{DType::f32, {1, 340, layout.packed_width()}}, {}};
      qkv.values.resize(qkv.spec.elements());
      Random random("one sequence");
      for (double& value : qkv.values) value = random.normal();
      qkv.values.back() = NAN;  // in the last token's value, which no earlier token sees

      const Bytes alone = attend_in_pieces(op, qkv, 1, 1);
      EXPECT_EQ(
          std::ranges::count_if(decode(alone, DType::f32), [](double value) { return std::isnan(value); }),
          layout.heads / layout.kv_heads);
      EXPECT_TRUE(attend_in_pieces(op, qkv, 340, 3) == alone);
      EXPECT_TRUE(attend_in_pieces(op, qkv, 27, 2) == alone);
    }
  }
}

}  // namespace
}  // namespace lockstep::cases
