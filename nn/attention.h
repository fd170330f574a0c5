#pragma once

#include <vector>

#include <lockstep/kernels/attention.h>
#include <lockstep/nn/module.h>

namespace lockstep {

/// Causal attention over this rank's share of the heads: takes what a ColumnLinear makes of queries, keys and
/// values, and gives what a RowLinear takes.
class SelfAttention final : public Module {
 public:
  struct Options {
    HeadLayout layout;  ///< Of the whole model.
    double scale = 1;
    double dropout = 0;
    /// Radians a position for each pair of a head's elements. Empty for no rotary embedding.
    std::vector<float> rope_frequencies;
    int window = 0;                           ///< See AttentionOptions.
    std::optional<double> head_norm_epsilon;  ///< If present, queries and keys are normalised head by head.
  };

  SelfAttention(const Scope& scope, const Options& options);

 private:
  Tensor forward(Tensor qkv) const override;
  Tensor rope_table(Graph& graph, int64_t length) const;
  Tensor attend_with_cache(Tensor qkv, const Recording::Cache& cache) const;

  AttentionOptions local_;
  Axis sharers_;  // the ranks whose queries use the same key/value head
  std::vector<float> rope_frequencies_;
  std::optional<double> head_norm_epsilon_;
  Parameter query_gain_;
  Parameter key_gain_;
};

}  // namespace lockstep
