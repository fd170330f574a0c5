#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/attention/packed_rows.h>
#include <lockstep/kernels/ops/elementwise/dropout_mask.h>

namespace lockstep {

/// How queries, keys and values are packed: each token's row is all query heads, then all key heads, then
/// all value heads. Query head h uses key and value head `h / (heads / kv_heads)`.
struct HeadLayout {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  int64_t packed_width() const { return int64_t{heads + 2 * kv_heads} * head_dim; }
};

constexpr int kMaxHeadDim = 256;

/// For an op that makes the heads' results of a qkv [batch, length, width], whose keys have `key_width`.
/// It can work on a shard of the tokens if it `knows_borders` between sequences.
ShardingRule attention_sharding(const Signature& signature, int64_t key_width, bool knows_borders);

struct AttentionOptions {
  HeadLayout layout;
  float scale = 1;      ///< Multiplies q·k.
  DropoutSite dropout;  ///< Applied to the softmax's result: see attention_group.
  int first_head = 0;   ///< This rank's first query head in the whole model.
  /// Lets cuDNN run attention with dropout. It draws its own masks, which depend on the layout.
  bool vendor_dropout = false;
  int window = 0;              ///< The most keys that a query sees, its own included. 0 for no limit.
  bool in_documents = false;   ///< Rows hold several documents, and a query sees only its own.
  bool bidirectional = false;  ///< A query sees later keys too. Goes with neither a window nor documents.
  bool padded = false;         ///< Rows end in padding, which no query sees. Only if `bidirectional`.
  Packing packing;             ///< Takes the place of `padded`.

  /// The first key that a query sees, given how many tokens of its document come before it. A count that the
  /// row cannot hold is clamped, so that no kernel strays out of bounds.
  LOCKSTEP_HOST_DEVICE int first_key(int query, int position) const {
    int earlier = position < query ? position : query;
    if (window > 0 && earlier >= window) earlier = window - 1;
    return earlier > 0 ? query - earlier : query;
  }
};

/// The tokens of a row that are not padding. `lengths` is null if there is none.
LOCKSTEP_HOST_DEVICE inline int unpadded_length(const int32_t* lengths, int64_t sample, int row_length) {
  if (lengths == nullptr || lengths[sample] > row_length) return row_length;
  return lengths[sample] > 1 ? lengths[sample] : 1;
}

/// Self-attention with no sequence-by-sequence matrix in memory.
///   (qkv [batch, length, packed width], [counters], [positions or lengths], [packed rows])
///     -> (out [batch, length, heads · head_dim], lse)
/// lse is FP32 [batch, heads, length]: the natural logarithm of each row's softmax denominator.
/// The counters are present exactly if dropout is active, and the positions exactly if `in_documents`. They
/// are int32 [batch, length]: each token's index in its document, which is 0 at the start of a row.
/// The lengths, int32 [batch], are present exactly if `padded`. Padding has zeros in out, lse and dqkv.
/// With packing the batch is 1, and the table of PackedRow cuts it into rows that lie end to end from token
/// 0. Each gets what it would get as row `sample` of a batch that is padded to `packing.row_length`, dropout
/// included. The tokens after the last row are padding.
struct Attention final : Op {
  explicit Attention(const AttentionOptions& options) : options(options) {}

  std::string_view name() const override { return "attention"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  AttentionOptions options;
};

/// (qkv, out, lse, dout, [counters], [positions or lengths], [packed rows]) -> dqkv.
struct AttentionBackward final : Op {
  explicit AttentionBackward(const AttentionOptions& options) : options(options) {}

  std::string_view name() const override { return "attention"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  AttentionOptions options;
};

/// Without counters, as in evaluation, there is no dropout. Without positions, each row is one document.
Tensor causal_attention(Tensor qkv, AttentionOptions options, Tensor counters, Tensor positions = {},
                        Tensor packed_rows = {}, Where where = Where::current());

/// Every query sees the keys 0 to `lengths[sample] - 1`. The lengths are int32 [batch], and are clamped to
/// between 1 and the row's; without them, rows are whole. Later tokens are padding: their output is zeros,
/// and they neither get a gradient nor pass one on. cuDNN needs their values to be finite.
Tensor bidirectional_attention(Tensor qkv, AttentionOptions options, Tensor counters, Tensor lengths,
                               Tensor packed_rows = {}, Where where = Where::current());

}  // namespace lockstep
