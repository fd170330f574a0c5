#pragma once

#include <algorithm>

#include <lockstep/core/arithmetic.h>
#include <lockstep/kernels/attention.h>
#include <lockstep/kernels/cached_attention.h>
#include <lockstep/kernels/matmul.h>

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

/// How oneDNN is given an operand of a product: as it is, or as an FP32 copy whose rows are `stride` apart.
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

  int64_t copied_floats() const { return dtype == DType::f32 && stride == columns ? 0 : rows * stride; }

  DType dtype;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

/// Attention works on FP32 copies of one head, padded with zeros to whole tiles and vectors.
struct AttentionTiling {
  static constexpr int64_t kQueries = 32;  ///< In one tile of scores.
  static constexpr int64_t kKeys = 64;

  AttentionTiling(const HeadLayout& layout, const TensorSpec& qkv)
      : batch(qkv.shape[0]),
        length(qkv.shape[1]),
        tasks(batch * layout.heads),
        group(layout.heads / layout.kv_heads),
        padded_length(round_up(length, kQueries)),
        padded_dim(round_up<int64_t>(layout.head_dim, 32)) {}

  /// The floats in a head's keys, or in its values.
  int64_t sequence_floats() const { return padded_length * padded_dim; }
  /// The floats in one tile's queries, or in anything else that has a head's row for each of them.
  int64_t tile_floats() const { return kQueries * padded_dim; }

  /// For each thread: keys and values; the queries both ways round and the output.
  int64_t forward_floats() const { return 2 * sequence_floats() + 3 * tile_floats(); }
  /// For each thread: keys and values; the queries and the output's gradient both ways round, and dq.
  int64_t backward_floats() const { return 2 * sequence_floats() + 5 * tile_floats(); }
  /// The gradients of keys and values. Query heads that share them keep theirs until all are done.
  int64_t key_gradient_floats(int threads) const {
    return (group > 1 ? tasks : threads) * 2 * sequence_floats();
  }

  int64_t batch;
  int64_t length;
  int64_t tasks;  ///< One for each query head of each sample.
  int64_t group;  ///< Query heads for each key/value head.
  int64_t padded_length;
  int64_t padded_dim;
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
