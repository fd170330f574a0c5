#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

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

/// One source of a data set: a range of its samples, and how often a run takes from it.
struct MixedSource {
  std::string name;  ///< Empty if the data set is no mixture.
  int64_t first = 0;
  int64_t samples = 0;
  int64_t share = 1;  ///< The positions that it gets out of as many as all shares add up to.
};

/// The least whole numbers in the ratios of these positive weights, read to 12 digits of the largest. A
/// weight too small for that gets 0.
std::vector<int64_t> shares_of(std::span<const double> weights);

/// Where a branch with another mixture took over from its trunk. By default that is the start of all sources.
struct OrderOrigin {
  struct Source {
    int64_t taken = 0;  ///< Its samples so far, through all epochs.
    int64_t lane = 0;   ///< Seeds its order. It is its index in the run that began it.

    bool operator==(const Source&) const = default;
  };

  int64_t position = 0;
  std::vector<Source> sources;
};

/// Which sample of a mixture a run takes at each position. Sources take turns as evenly as their shares
/// allow, and each goes through its own epochs. A single source has just its SampleOrder.
///
/// Checkpoints hold only a position, so this function is a file format: it must never change.
class MixtureOrder {
 public:
  MixtureOrder(std::span<const MixedSource> sources, uint64_t seed, bool shuffle, OrderOrigin origin = {});

  int64_t sample_at(int64_t position) const;

  /// Each source's state before that position.
  OrderOrigin state_at(int64_t position) const;

 private:
  void count_taken(size_t first, size_t end, int64_t positions, OrderOrigin& state) const;

  OrderOrigin origin_;
  std::vector<SampleOrder> orders_;
  std::vector<int64_t> first_samples_;
  std::vector<int64_t> shares_before_;  // Of each source, and at the end of all.
};

}  // namespace lockstep
