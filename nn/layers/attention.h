#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <lockstep/nn/module.h>

namespace lockstep {

/// Attention over this rank's share of the heads. It takes what a ColumnLinear of three outputs makes of
/// [batch, length, width], which are the queries, the keys and the values, and gives what a RowLinear takes.
class SelfAttention final : public Module {
 public:
  static constexpr int kLargestHead = 256;

  /// Of the whole model. The query heads come in equal groups, one for each key/value head.
  struct Heads {
    int heads = 0;
    int kv_heads = 0;
    int head_dim = 0;
  };

  struct Options {
    Heads layout;
    /// If not, a token sees the whole of its sample, but for a text's padding.
    bool is_causal = true;
    std::optional<double> scale;  ///< Multiplies q·k; by default 1 / sqrt(head_dim).
    double dropout = 0;
    /// Radians a position for each pair of a head's elements. Empty for no rotary embedding.
    std::vector<float> rope_frequencies;
    int window = 0;  ///< The most keys that a causal query sees, its own included. 0 for no limit.
    std::optional<double> head_norm_epsilon;  ///< If present, queries and keys are normalised head by head.
    bool norm_spans_heads = false;  ///< Then all queries are normalised together, and all keys, as in OLMo 2.
    double norm_gain_offset = 0;    ///< As in RmsNorm.
    int rotary_dim = 0;             ///< The first elements of a head, which alone are rotated. 0 for all.
    double rope_scale = 1;          ///< Multiplies the cosines and sines, as in YaRN.
    std::vector<float> long_rope_frequencies;  ///< LongRoPE's: see ModelTraits::short_length.
    /// Each head's query is followed by a gate of its size, whose sigmoid multiplies the head's result.
    bool is_gated = false;
    /// If present, each head has a learned score, `sinks`, for a further key whose value is zero.
    std::optional<Init> sinks;
  };

  SelfAttention(const Scope& scope, const Options& options);

 private:
  Tensor forward(Tensor qkv) const override;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
