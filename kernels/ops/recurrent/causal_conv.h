#pragma once

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/record.h>

namespace lockstep {

constexpr int kConvTaps = 4;

/// (x [batch, length, channels], FP32 taps [kConvTaps + 1, channels], [int32 positions [batch, length]])
///   -> silu(bias + the sum over i of taps[i] · x[token - i]), where the bias is the taps' last row.
/// A token sees nothing before its row, or before the position 0 of its document.
struct CausalConv final : Op {
  std::string_view name() const override { return "causal_conv"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;
};

/// (x, taps, dy, [positions]) -> the gradients of the first two.
struct CausalConvBackward final : Op {
  /// Runs of tokens, each of which has its own sums for the taps.
  static int64_t parts(int64_t tokens) { return std::min<int64_t>(ceil_div(tokens, 32), 256); }

  std::string_view name() const override { return "causal_conv"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t output) const override { return output == 1; }
};

/// Says how far back a convolution reaches.
struct ConvTokens {
  /// The positions are input `index`, if there is one.
  ConvTokens(const TensorSpec& x, const KernelArgs& args, size_t index)
      : count(narrow<int>(x.rows())),
        length(narrow<int>(x.shape[1])),
        positions(index < args.inputs.size() ? args.in<int32_t>(index) : nullptr) {}

  /// Whether the token exists, and sees the one that is `back` before it.
  LOCKSTEP_HOST_DEVICE bool sees(int token, int back) const {
    return token < count && back <= token % length && (positions == nullptr || back <= positions[token]);
  }

  int count, length;
  const int32_t* positions;
};

/// CausalConv for generation, as CachedScan is Scan.
///   (FP32 x [1, tokens, channels], taps, slots, positions) -> (y, the latest inputs [slots, kConvTaps - 1,
///   channels])
struct CachedCausalConv final : Op {
  explicit CachedCausalConv(int64_t slots) : slots(slots) {}

  TensorSpec state_spec(int64_t channels) const { return {DType::f32, {slots, kConvTaps - 1, channels}}; }

  std::string_view name() const override { return "cached_causal_conv"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t output) const override { return output == 1; }

  int64_t slots;
};

}  // namespace lockstep
