#pragma once

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/record.h>

// A linear recurrence over tokens. Each head has a state S [key_dim, value_dim], which is zero at the start
// of a document. A token first multiplies it by exp(g), then adds k·uᵀ to it, and gives Sᵀ·q.
namespace lockstep {

struct ScanOptions {
  static constexpr int kLargestHead = 512;

  LOCKSTEP_HOST_DEVICE int width() const { return 2 * key_heads * key_dim + heads * value_dim; }
  LOCKSTEP_HOST_DEVICE int group() const { return heads / key_heads; }

  // Where a head's operands are in a token's row.
  LOCKSTEP_HOST_DEVICE int query(int head) const {
    return (is_delta ? 0 : heads * value_dim + key_heads * key_dim) + head / group() * key_dim;
  }
  LOCKSTEP_HOST_DEVICE int key(int head) const {
    return (is_delta ? key_heads * key_dim : heads * value_dim) + head / group() * key_dim;
  }
  LOCKSTEP_HOST_DEVICE int value(int head) const {
    return (is_delta ? 2 * key_heads * key_dim : 0) + head * value_dim;
  }

  int heads = 0;
  int key_heads = 0;  ///< Equal groups of heads share their queries and keys.
  int key_dim = 0;
  int value_dim = 0;
  /// Gated DeltaNet: u = β (v - Sᵀ·k), with k scaled to the length 1 and q to 1 / sqrt(key_dim). A row is the
  /// queries, the keys and the values. Otherwise Mamba-2: u = β v, and a row has them in the opposite order.
  bool is_delta = false;
};

/// (qkv [batch, length, width], FP32 g and β [batch, length, heads], [int32 positions [batch, length]])
///   -> [batch, length, heads · value_dim]
/// A document starts with each row, and at each position 0. The state is FP32, though on a GPU the products
/// of a BF16 call round their operands to BF16.
struct Scan final : Op {
  explicit Scan(ScanOptions options) : options(options) {}

  std::string_view name() const override { return "scan"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  ScanOptions options;
};

/// (qkv, g, β, dout, [positions]) -> the gradients of the first three. It makes the states again.
struct ScanBackward final : Op {
  explicit ScanBackward(ScanOptions options) : options(options) {}

  std::string_view name() const override { return "scan"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  ScanOptions options;
};

/// Scan for generation, a token at a time and all in FP32. Record it as CachedAttention is.
///   (qkv [1, tokens, width], g, β, int32 slots, int32 positions) -> (out, states [slots, heads, key_dim,
///   value_dim])
/// A slot's tokens must be in order. One with a negative slot is padding, and gets zeros.
struct CachedScan final : Op {
  CachedScan(ScanOptions options, int64_t slots) : options(options), slots(slots) {}

  TensorSpec state_spec() const {
    return {DType::f32, {slots, options.heads, options.key_dim, options.value_dim}};
  }

  std::string_view name() const override { return "cached_scan"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t output) const override { return output == 1; }

  ScanOptions options;
  int64_t slots;
};

}  // namespace lockstep
