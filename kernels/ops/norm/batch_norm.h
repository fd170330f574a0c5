#pragma once

#include <functional>

#include <lockstep/core/graph/record.h>

// Batch norm over all axes of [batch, ..., channels] but the last. The gain and the bias are [channels], of
// x's type.
namespace lockstep {

struct BatchNormResult {
  Tensor y;
  // Of all ranks' samples, in FP32 and without a gradient. All are 0 if there is no sample.
  Tensor mean;      ///< [channels]
  Tensor variance;  ///< [channels], biased.
  Tensor count;     ///< [1]: the elements of one channel.
};

/// Gives all ranks' FP32 tensors, stacked along a new first axis in the same order on every rank.
using GatherFromRanks = std::function<Tensor(Tensor)>;

/// Normalises with the batch's own statistics. `present` is FP32 [batch]: 1 for a sample, and 0 for a row of
/// padding, which counts in no statistic, comes out as zeros and gets no gradient. `gather` is called once
/// going forward and once going backward. The gain's and the bias's gradients are those of this rank's
/// samples alone.
BatchNormResult batch_norm(Tensor x, Tensor gain, Tensor bias, Tensor present, float epsilon,
                           const GatherFromRanks& gather, Where where = Where::current());

/// Normalises with given FP32 statistics, which get no gradient.
Tensor batch_norm_with(Tensor x, Tensor gain, Tensor bias, Tensor mean, Tensor variance, float epsilon,
                       Where where = Where::current());

}  // namespace lockstep
