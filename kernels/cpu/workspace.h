#pragma once

#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

// How kernels cut up their work, where that decides the size of their workspace.
namespace lockstep::cpu {

/// Cuts a long sum into parts that are added up separately, then together in order. The cuts do not depend
/// on the number of threads, so neither does the result.
struct SumParts {
  static SumParts of_rows(int64_t rows) { return {rows, 32}; }
  static SumParts of_elements(int64_t elements) { return {elements, 4096}; }

  int64_t count() const { return std::clamp<int64_t>(terms / shortest, 1, 128); }
  int64_t begin(int64_t part) const { return terms * part / count(); }
  int64_t end(int64_t part) const { return begin(part + 1); }

  int64_t terms;
  int64_t shortest;
};

constexpr int64_t kFewProducts = 1 << 19;  ///< Not worth waking threads for.

/// FP32 products are oneDNN's. The others are our own Gemm's, which needs no widened copy of a whole operand.
inline bool goes_to_onednn(const Signature& product) {
  return product.inputs[0].dtype == DType::f32;
}

/// How oneDNN is given an operand of a product: as it is, or as a copy whose rows are `stride` apart.
struct GemmOperand {
  /// `walks_down` says that the sum runs down the operand's columns, and `uses` how often each element is
  /// used.
  GemmOperand(const TensorSpec& spec, bool walks_down, int64_t uses);

  static GemmOperand a(const MatMul& op, const Signature& signature) {
    return {signature.inputs[0], op.transpose == Transpose::a, op.sizes(signature.inputs).n};
  }
  static GemmOperand b(const MatMul& op, const Signature& signature) {
    return {signature.inputs[1], op.transpose != Transpose::b, op.sizes(signature.inputs).m};
  }

  int64_t copied_floats() const { return stride == columns ? 0 : rows * stride; }

  int64_t rows;
  int64_t columns;
  int64_t stride;
};

/// The blocks of our own Gemm, in 32-bit words. The sizes suffice for any unit and instruction set.
struct GemmTiling {
  static constexpr int64_t kStep = 32;    ///< Columns are cut at its multiples.
  static constexpr int64_t kStrips = 96;  ///< And rows at this one's: it is whole strips for every unit.
  static constexpr int64_t kRows = 6 * kStrips;
  static constexpr int64_t kColumns = 768;
  static constexpr int64_t kDepth = 576;
  static constexpr int64_t kRightWords = 65536;  ///< Half of a small second-level cache.
  static constexpr int64_t kRightColumns = 384;

  explicit GemmTiling(MatMul::Sizes sizes)
      : rows(std::min(round_up(sizes.m, kStep), kRows)),
        columns(std::min(round_up(sizes.n, kStep), kColumns)),
        depth(std::min(round_up(sizes.k, kStep), kDepth)),
        is_deep(sizes.k > kDepth) {}

  // Rows have a line to spare, so that those of a power of two do not crowd into a few sets of the cache.
  int64_t left_floats() const { return rows * (depth + 16); }
  int64_t right_floats() const { return std::min(depth * columns, kRightWords); }
  int64_t sums_step() const { return columns + 16; }
  int64_t thread_floats() const {
    return left_floats() + right_floats() + (is_deep ? rows : kStep) * sums_step();
  }

  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool is_deep;  ///< The sum takes several blocks, between which all of a block's sums are kept.
};

/// Attention cuts rows into blocks, and works on FP32 copies of one head's part of a block, padded with zeros
/// to whole tiles and vectors.
struct AttentionTiling {
  static constexpr int64_t kQueries = 32;  ///< In one tile of scores.
  static constexpr int64_t kKeys = 64;
  static constexpr int64_t kBlock = 256;

  AttentionTiling(const AttentionOptions& options, std::span<const TensorSpec> inputs)
      : batch(inputs[0].shape[0]),
        length(inputs[0].shape[1]),
        rows(options.packing.active() ? inputs.back().rows() : batch),
        longest(options.packing.active() ? std::min<int64_t>(options.packing.row_length, length) : length),
        heads(options.layout.heads),
        group(heads / options.layout.kv_heads),
        head_dim(options.layout.head_dim),
        gradient_sum_floats(longest > kBlock ? inputs[0].elements() : 0) {}

  /// `token` counts through the whole batch.
  int64_t lse_index(int64_t token, int64_t head) const {
    return (token / length * heads + head) * length + token % length;
  }

  /// The floats in one tile's queries, or in anything else that has a head's row for each of them.
  int64_t tile_floats() const { return kQueries * round_up<int64_t>(head_dim, 32); }
  /// The same for a block's tokens, and for the line to spare in each row of their transpose.
  int64_t block_floats() const { return (ceil_div(std::min(longest, kBlock), kQueries) + 1) * tile_floats(); }

  /// For each thread: a block's keys, values, queries and output, and a tile to transpose through.
  int64_t forward_floats() const { return 4 * block_floats() + tile_floats(); }
  /// For each thread: keys both ways round, values and two gradients; the queries and dout both ways round,
  /// dq, and a tile to transpose through.
  int64_t backward_floats() const { return 5 * block_floats() + 6 * tile_floats(); }

  int64_t batch;
  int64_t length;
  int64_t rows;     ///< The most that there can be.
  int64_t longest;  ///< That a row can be.
  int64_t heads;
  int64_t group;  ///< Query heads for each key/value head.
  int64_t head_dim;
  int64_t gradient_sum_floats;  ///< Where rows of several blocks gather dqkv.
};

/// Cached attention takes a wave of tokens at a time, and cuts each slot into spans at fixed positions. Each
/// query head gets a partial result from each span that it sees, so threads can share even a single token.
struct CacheTiling {
  static constexpr int kWave = 32;
  static constexpr int kSpan = 8 * CacheLayout::kPage;

  CacheTiling(const CachedAttention& op, const TensorSpec& qkv)
      : wave(std::min<int64_t>(qkv.rows(), kWave)),
        heads(op.options.layout.heads),
        rows(round_up<int64_t>(wave * (heads / op.options.layout.kv_heads), 4)),
        spans(ceil_div<int64_t>(op.reach() - 1, kSpan) + 1),
        padded_dim(round_up<int64_t>(op.options.layout.head_dim, 32)) {}

  /// For each thread: a page of keys or values, and each row's query, scores and output.
  int64_t thread_floats() const { return CacheLayout::kPage * padded_dim + rows * (2 * padded_dim + kSpan); }
  int64_t partials() const { return wave * heads * spans; }

  int64_t wave;
  int64_t heads;
  int64_t rows;   ///< The most queries that share a key head, padded to whole blocks.
  int64_t spans;  ///< The most that one token sees.
  int64_t padded_dim;
};

/// A softmax over one span: its largest score, and the sum of the weights relative to that.
struct SpanSoftmax {
  float largest;
  float sum;
};

}  // namespace lockstep::cpu
