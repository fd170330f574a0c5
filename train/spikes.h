#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/kernels/ops/update/update_math.h>

namespace lockstep {

/// Tells a spike from the recent steps. docs/reference/spikes.md has the rule.
struct SpikeDetector {
  struct Entry {
    int64_t step = 0;
    float loss = 0;
    float gradient_norm = 0;
    bool is_spike = false;
  };

  /// What that step must stay within. The step just before it has no say, since a GPU is still at work on
  /// that.
  UpdateLimits limits_for(int64_t step) const;

  void add(const Entry& entry);

  std::vector<Entry> recent;
};

}  // namespace lockstep
