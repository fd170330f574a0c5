#pragma once

#include <lockstep/nn/layers/attention.h>

namespace lockstep {

/// DeepSeek's multi-head latent attention, with all its projections: it takes and gives [batch, length,
/// width]. Keys and values come from one narrow vector, and the part of a key that is rotated is the same for
/// all heads.
class LatentAttention final : public Module {
 public:
  struct Options {
    /// Its heads are as large as the queries', and `rotary_dim` says how much of their end is rotated.
    SelfAttention::Options attention;
    int value_dim = 0;                  ///< At most the size of a query.
    std::optional<int64_t> query_rank;  ///< Without it, one layer makes the queries.
    int64_t key_value_rank = 0;
    bool rotates_neighbours =
        true;  ///< Rope pairs each element with the next, and not with the other half's.
    bool bias = false;
    Init init = Init::normal(0.02);
  };

  LatentAttention(const Scope& scope, int64_t width, const Options& options);

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
