#pragma once

#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

// How attention cuts up its work, which decides the size of its workspace.
namespace lockstep::cpu {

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
