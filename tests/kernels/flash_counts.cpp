// What the emulator's counts show of flash attention, and what the table cannot say of its bits.

#include <cmath>
#include <numeric>

#include <gtest/gtest.h>

#include <lockstep/kernels/check/guarded_call.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/cuda/device.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

#include "emulator/emulator.h"

namespace lockstep::cases {
namespace {

class FlashAttention : public testing::Test {
 protected:
  FlashAttention() { device_.routes().allowed.remove(FastRoute::cudnn_attention); }

  static Array zeros(const TensorSpec& spec) { return {spec, Values(spec.elements())}; }

  /// Also adds to the counts. The cache, if there is one, is read and written.
  std::vector<Bytes> run(const Op& op, const Arrays& inputs, const Bytes& cache = {}) {
    Call call{&op};
    for (const Array& input : inputs) {
      call.signature.inputs.push_back(input.spec);
      call.inputs.push_back(encode(input.values, input.spec.dtype));
    }
    call.signature.outputs = op.infer(call.signature.inputs);
    for (const TensorSpec& output : call.signature.outputs) call.outputs.emplace_back(output.bytes());
    call.signature.accumulates.resize(call.outputs.size());
    if (!cache.empty()) {
      call.outputs[1] = cache;
      call.signature.accumulates[1] = true;
    }
    const emulator::Counts before = emulator::counts();
    std::vector<Bytes> outputs = GuardedCall(device_, call).run();
    products_ += emulator::counts().matrix_products - before.matrix_products;
    conflicts_ += emulator::counts().bank_conflicts - before.bank_conflicts;
    return outputs;
  }

  /// The mma.sync instructions of both directions.
  int64_t products_of(const AttentionOptions& options, int64_t length, const Arrays& optional = {}) {
    products_ = 0;
    const HeadLayout& layout = options.layout;
    const Array qkv = zeros({DType::bf16, {1, length, layout.packed_width()}});
    const Array out = zeros(qkv.spec.with_columns(int64_t{layout.heads} * layout.head_dim));
    const auto with_optional = [&](Arrays inputs) {
      inputs.insert(inputs.end(), optional.begin(), optional.end());
      return inputs;
    };
    run(Attention(options), with_optional({qkv}));
    run(AttentionBackward(options),
        with_optional({qkv, out, zeros({DType::f32, {1, layout.heads, length}}), out}));
    return products_;
  }

  /// The results for `count` tokens of a fixed sequence from `first` on, in a call of 160 that padding fills.
  Bytes prompt(const CachedAttention& op, int64_t first, int64_t count, Bytes& cache) {
    constexpr int64_t kTokens = 160;
    const int64_t width = op.options.layout.packed_width();
    Array qkv = zeros({DType::bf16, {1, kTokens, width}});
    for (int64_t at = 0; at < count * width; ++at) qkv.values[at] = std::sin(first * width + at);
    Array slots{{DType::i32, {1, kTokens}}, Values(kTokens, -1)};
    Array positions = slots;
    std::fill_n(slots.values.begin(), count, 0);
    std::iota(positions.values.begin(), positions.values.end(), first);
    if (cache.empty()) cache = encode(Values(op.cache_spec(DType::bf16).elements(), NAN), DType::bf16);
    std::vector<Bytes> outputs = run(op, {qkv, slots, positions}, cache);
    cache = outputs[1];
    outputs[0].resize(outputs[0].size() / kTokens * count);
    return outputs[0];
  }

  cuda::CudaDevice device_{0};
  int64_t products_ = 0;
  int64_t conflicts_ = 0;
};

TEST_F(FlashAttention, HasNoBankConflicts) {
  for (const int head_dim : {64, 128, 256}) {
    const HeadLayout layout{1, 1, head_dim};
    EXPECT_GT(products_of({.layout = layout, .dropout = {0.5F, 1}}, 130, {zeros(dropout_counters_spec())}),
              0);
    products_ = 0;
    Bytes cache;
    prompt(CachedAttention({layout}, 1, 130), 0, 130, cache);
    EXPECT_GT(products_, 0);
    EXPECT_EQ(conflicts_, 0) << "heads of " << head_dim;
  }
}

TEST_F(FlashAttention, SkipsWhatIsMasked) {
  // Forward has two products and backward seven, each of 64 multiply-adds a score. An instruction does 2,048.
  const auto of_squares = [](int64_t squares, int64_t side) { return squares * side * side * 9 * 64 / 2048; };
  const HeadLayout layout{1, 1, 64};
  EXPECT_EQ(products_of({.layout = layout, .bidirectional = true}, 256), of_squares(16, 64));
  // The mask's edge costs no more than the squares of 64 that it crosses.
  EXPECT_LE(products_of({layout}, 256), of_squares(1 + 2 + 3 + 4, 64));
  EXPECT_LE(products_of({.layout = layout, .window = 64}, 256), of_squares(1 + 2 + 2 + 2, 64));
  Array positions{{DType::i32, {1, 256}}, {}};
  for (int token = 0; token < 256; ++token) positions.values.push_back(token % 64);
  EXPECT_LE(products_of({.layout = layout, .in_documents = true}, 256, {positions}), of_squares(4, 64));
  const Array two_rows{{DType::i32, {3, 3}}, {0, 59, 0, 59, 64, 1, 0, 0, 0}};
  EXPECT_LE(products_of({.layout = layout, .packing = {256}}, 256, {two_rows}), of_squares(2, 64));
}

TEST_F(FlashAttention, CanBeSwitchedOff) {
  const AttentionOptions options{.layout = {1, 1, 8}};
  device_.routes().allowed.remove(FastRoute::flash_attention);
  EXPECT_EQ(products_of(options, 9), 0);
  Bytes cache;
  prompt(CachedAttention(options, 1, 9), 0, 9, cache);
  EXPECT_EQ(products_, 0);
  EXPECT_EQ(device_.routes().taken, RouteSet());
  device_.routes().allowed.add(FastRoute::flash_attention);
  EXPECT_GT(products_of(options, 9), 0);
  EXPECT_EQ(device_.routes().taken, RouteSet{FastRoute::flash_attention});
}

TEST_F(FlashAttention, APromptsBitsDoNotDependOnHowItIsCut) {
  for (const int window : {0, 70}) {
    const CachedAttention op({.layout = {1, 1, 16}, .scale = 0.25F, .window = window}, 1, 150);
    Bytes cache;
    const Bytes whole = prompt(op, 0, 150, cache);
    cache.clear();
    Bytes in_pieces;
    for (const auto& [first, count] : {std::pair(0, 27), {27, 1}, {28, 109}, {137, 13}}) {
      const Bytes piece = prompt(op, first, count, cache);
      in_pieces.insert(in_pieces.end(), piece.begin(), piece.end());
    }
    EXPECT_TRUE(in_pieces == whole) << "window " << window;
  }
  EXPECT_GT(products_, 0);
}

}  // namespace
}  // namespace lockstep::cases
