#pragma once

#include <functional>

#include <lockstep/core/graph/record.h>

// The ops that batch norm and group norm are both made of. Each direction measures every channel, pools those
// measures over ranks and over groups of channels, and then makes one pass to apply them.
//
// x is [batch, ..., channels]. Statistics are FP32, and their shape, written S, is [channels] if they are the
// whole batch's and [batch, channels] if each sample has its own. `present` is FP32 [batch]. Where it is 0,
// the sample is never read, and its part of a result is zeros.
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

/// What tells one norm from another.
struct ChannelNorm {
  std::string_view name;
  float epsilon = 0;
  bool per_sample = false;
  int64_t group_width = 1;  ///< How many neighbouring channels share their statistics.
  GatherFromRanks gather;   ///< Empty if this rank's samples are all that count.
  bool rectifies = false;   ///< A ReLU follows. Backward then counts dy only where the result was positive.
};

/// A step of a norm, which goes by the norm's name.
struct ChannelNormOp : Op {
  explicit ChannelNormOp(ChannelNorm norm) : norm(std::move(norm)) {}

  std::string_view name() const override { return norm.name; }

  ChannelNorm norm;

 protected:
  /// Checks x, which is the first input, and `present`, which is at `present_index` if there is one. Returns
  /// the spec of a statistic.
  TensorSpec check_samples(std::span<const TensorSpec> inputs, size_t present_index) const;

  /// The same for an op whose inputs start with dy, x, the gain, the bias, the mean and the variance.
  TensorSpec check_backward(std::span<const TensorSpec> inputs, size_t present_index) const;
};

/// (x, [present]) -> moments [3, S]: the count, the mean, and the sum of squared distances from that mean.
struct ChannelMoments final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
};

/// (moments [ranks, 3, S]) -> (mean S, biased variance S, count [1]). Each channel gets its group's.
struct PoolMoments final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
};

/// ([residual], x, gain, bias, mean, variance, [count, [present]]) -> n · gain + bias + residual,
/// where n = (x - mean) / sqrt(variance + epsilon). A count says that the statistics are x's own, and x's
/// gradient then includes what flows through them. They get none themselves.
struct NormaliseChannels final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  size_t place_of_x() const { return adds_residual ? 1 : 0; }

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::elementwise(signature);  // with given statistics: see normalise_channels
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input <= place_of_x(); }
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  bool adds_residual = false;  ///< Only if the norm rectifies. It is added for absent samples too.
};

/// (dy, x, gain, bias, mean, variance, [present]) -> (sums [2, S], dgain, dbias). The sums are of dy · n and
/// of dy. dgain and dbias are FP32.
struct ChannelGradientSums final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t output) const override { return output > 0; }
};

/// (sums [ranks, 2, S], gain, count) -> means [2, S]: those of g · n and of g over each channel's group,
/// where g = dy · gain.
struct PoolGradientSums final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
};

/// (dy, x, gain, bias, mean, variance, [means, [present]]) -> dx = (g - n mean(g n) - mean(g)) / deviation.
/// Without the means it is g / deviation.
struct NormaliseChannelsBackward final : ChannelNormOp {
  using ChannelNormOp::ChannelNormOp;

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }
};

/// Measures x, and normalises it with what it finds. `present` may be absent.
BatchNormResult normalise_channels(const ChannelNorm& norm, Tensor x, Tensor gain, Tensor bias,
                                   Tensor present, Where where);

/// Batch norm over all axes of x but the last, with the batch's own statistics. The gain and the bias are
/// [channels], of x's type. `present` is FP32 [batch]: 1 for a sample, and 0 for a row of padding, which
/// counts in no statistic, comes out as zeros and gets no gradient. `gather` is called once going forward and
/// once going backward. The gain's and the bias's gradients are those of this rank's samples alone.
BatchNormResult batch_norm(Tensor x, Tensor gain, Tensor bias, Tensor present, float epsilon,
                           const GatherFromRanks& gather, Where where = Where::current());

/// Normalises with given FP32 statistics, which get no gradient.
Tensor batch_norm_with(Tensor x, Tensor gain, Tensor bias, Tensor mean, Tensor variance, float epsilon,
                       Where where = Where::current());

}  // namespace lockstep
