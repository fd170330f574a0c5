#pragma once

#include <lockstep/kernels/ops/recurrent/scan.h>
#include <lockstep/nn/layers/recurrent.h>

namespace lockstep {

/// What the recurrent layers are made of: a convolution of the queries, keys and values, and then the scan.
/// In generation, both keep their state.
class Recurrence {
 public:
  /// `segments` are the widths of those three, in the scan's order.
  Recurrence(const Scope& scope, const RecurrentOptions& options, const std::vector<int64_t>& segments,
             const Init& conv_init, bool has_conv_bias, const Init& step_bias, const Init& log_rate);

  Tensor convolve(Tensor x) const;

  /// In FP32, for each token and head.
  Tensor time_steps(Tensor projected) const;

  Tensor scan(const ScanOptions& options, Tensor qkv, Tensor steps, Tensor beta) const;

 private:
  Tensor scan_all_tokens(ScanOptions options, Tensor qkv, Tensor g, Tensor beta) const;
  Tensor positions() const;
  Tensor taps() const;

  Scope scope_;
  int reach_;
  Parameter conv_weight_, conv_bias_, step_bias_, log_rate_;
};

}  // namespace lockstep
