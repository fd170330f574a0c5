#pragma once

#include <cstdint>

namespace lockstep {

/// Which sample a run takes at each position, counted from 0 through all epochs. Every epoch is a permutation
/// of its own, computed rather than stored.
///
/// Checkpoints hold only a position, so this function is a file format: it must never change.
class SampleOrder {
 public:
  SampleOrder(int64_t samples, uint64_t seed, bool shuffle);

  int64_t sample_at(int64_t position) const;

 private:
  uint64_t permute(uint64_t index, uint64_t epoch) const;

  uint64_t samples_;
  uint64_t key_;
  bool shuffle_;
  int bits_;
};

}  // namespace lockstep
