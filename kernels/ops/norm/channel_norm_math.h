#pragma once

#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/kernel.h>

// What both back ends share of the ops in channel_norm.h: how the rows are cut up, and the pooling.
namespace lockstep {

/// x as [sets, rows, channels], where a set is what has statistics of its own: a sample or the batch. A set's
/// rows are cut into parts. The cuts follow from the shape alone, and so does the order of every sum.
struct ChannelLayout {
  ChannelLayout(const TensorSpec& x, bool per_sample, DeviceKind device)
      : sets(per_sample ? x.shape[0] : 1),
        rows(x.rows() / sets),
        sample_rows(x.rows() / x.shape[0]),
        channels(x.columns()) {
    // Enough to occupy the device, but not so many that pooling their results takes long.
    const int64_t wanted = device == DeviceKind::cpu ? 128 : ceil_div<int64_t>(1024, ceil_div(channels, 64));
    const int64_t fewest_rows = std::max<int64_t>(64, 8192 / channels);
    parts = std::clamp<int64_t>(rows / fewest_rows, 1, ceil_div(wanted, sets));
  }

  /// Counted over all of x. Parts are numbered through all sets, and each ends where the next begins.
  LOCKSTEP_HOST_DEVICE int64_t first_row(int64_t part) const { return rows * part / parts; }

  /// The elements of one statistic.
  LOCKSTEP_HOST_DEVICE int64_t plane() const { return sets * channels; }

  /// Where a part's first result starts in an array of [parts, kinds, sets, channels].
  LOCKSTEP_HOST_DEVICE int64_t partial(int64_t part, int64_t kinds) const {
    return part % parts * kinds * plane() + part / parts * channels;
  }

  int64_t sets, rows, sample_rows, channels;
  int64_t parts;  ///< Of each set.
};

/// Null if the call has no such input.
inline const float* optional_floats(const KernelArgs& args, size_t index) {
  return index < args.inputs.size() ? args.in<float>(index) : nullptr;
}

/// What a pass over x may be given. Null where its op has no such input.
struct ChannelOperands {
  /// For a call whose inputs have x at `first`, followed by the gain, the bias, the mean and the variance.
  static ChannelOperands from(const KernelArgs& args, size_t first, size_t present_index) {
    return {.other = first > 0 ? args.inputs[0] : nullptr,
            .x = args.inputs[first],
            .gain = args.inputs[first + 1],
            .bias = args.inputs[first + 2],
            .mean = args.in<float>(first + 3),
            .variance = args.in<float>(first + 4),
            .present = optional_floats(args, present_index)};
  }

  const void* other;  ///< The residual going forward, and dy going backward.
  const void *x, *gain, *bias;
  const float *mean, *variance, *present, *gradient_means;
};

/// Pools an array of [sources, kinds, plane] over its sources, which are ranks or parts, and over groups of
/// neighbours in the plane. A call does one group, in double. It is made by all of a `Team`, whose members
/// share the terms: it has `member()`, `kSize`, and `sum(value)` over its members.
struct ChannelPooling {
  static ChannelPooling of_ranks(const TensorSpec& stack, int64_t group_width) {
    return {stack.shape[0], stack.elements() / stack.shape[0] / stack.shape[1], group_width};
  }

  LOCKSTEP_HOST_DEVICE int64_t groups() const { return plane / width; }
  LOCKSTEP_HOST_DEVICE int64_t terms() const { return sources * width; }

  /// Where pooled moments go. A null `total_count` asks for moments that can be pooled again. Otherwise
  /// `counts` is not used, and `spreads` gets the variances.
  struct Moments {
    float *counts, *means, *spreads, *total_count;
  };

  /// Chan's formula, for any number of sets of samples at once. No term of the spread is negative, so nothing
  /// cancels however large the mean is.
  template <class Team>
  LOCKSTEP_HOST_DEVICE void pool_moments(Team team, int64_t group, const float* from, Moments to) const {
    double count = 0;
    double sum = 0;
    for (int64_t term = team.member(); term < terms(); term += Team::kSize) {
      const float* moments = from + place(group, term, 3);
      count += moments[0];
      sum += double{moments[0]} * moments[plane];
    }
    count = team.sum(count);
    const double divisor = count > 0 ? count : 1;
    const double mean = team.sum(sum) / divisor;
    double squares = 0;
    for (int64_t term = team.member(); term < terms(); term += Team::kSize) {
      const float* moments = from + place(group, term, 3);
      const double distance = moments[plane] - mean;
      squares += moments[2 * plane] + moments[0] * distance * distance;
    }
    squares = team.sum(squares);

    for (int64_t at = group * width + team.member(); at < (group + 1) * width; at += Team::kSize) {
      to.means[at] = static_cast<float>(mean);
      to.spreads[at] = static_cast<float>(to.total_count ? squares / divisor : squares);
      if (!to.total_count) to.counts[at] = static_cast<float>(count);
      if (to.total_count && at == 0) *to.total_count = static_cast<float>(count);
    }
  }

  /// See PoolGradientSums. `gain(i)` is that of the group's `i`th channel.
  template <class Team, class Gain>
  LOCKSTEP_HOST_DEVICE void pool_gradients(Team team, int64_t group, const float* sums, Gain gain,
                                           float count, float* means) const {
    for (int64_t kind = 0; kind < 2; ++kind) {
      double sum = 0;
      for (int64_t term = team.member(); term < terms(); term += Team::kSize)
        sum += double{gain(term % width)} * sums[place(group, term, 2) + kind * plane];
      const auto mean = static_cast<float>(team.sum(sum) / (count > 0 ? count : 1));
      for (int64_t i = team.member(); i < width; i += Team::kSize)
        means[kind * plane + group * width + i] = mean;
    }
  }

  LOCKSTEP_HOST_DEVICE int64_t place(int64_t group, int64_t term, int64_t kinds) const {
    return width == 1 ? term * kinds * plane + group
                      : term / width * kinds * plane + group * width + term % width;
  }

  int64_t sources, plane, width;
};

}  // namespace lockstep
