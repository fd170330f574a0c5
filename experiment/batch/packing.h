#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/core/graph/kernel.h>

// Which samples of a batch meet in which pass of which replica. It depends on their lengths alone, so every
// rank works it out for itself.
namespace lockstep {

/// A sample counts as at least so many tokens, which bounds the samples in a pass.
constexpr int64_t kLeastSampleTokens = 4;

struct PackingRules {
  /// With capacities up to one of at least `tokens`.
  static PackingRules for_device(DeviceKind device, int64_t tokens);

  /// The index of the smallest capacity that has room for so many tokens.
  int size_for(int64_t tokens) const;

  std::vector<int64_t> capacities;  ///< The tokens that a pass can have, in rising order.
  int64_t overhead = 0;             ///< What a pass costs besides its tokens, in tokens.
  int64_t wanted_passes = 1;        ///< Passes are kept small enough to make about so many, for a pipeline.
  bool same_count = false;          ///< Whether all replicas must run equally many.
  int same_size = 1;                ///< In groups of so many, they also run each pass at one capacity.
};

struct PackedPass {
  std::vector<int64_t> samples;
  int64_t tokens = 0;
};

/// Each replica's passes, the fullest first. A replica has at least one, which can be empty. `tokens` has
/// each sample's, from kLeastSampleTokens up to the largest capacity.
std::vector<std::vector<PackedPass>> pack_batch(std::span<const int64_t> tokens, int replicas,
                                                const PackingRules& rules);

}  // namespace lockstep
