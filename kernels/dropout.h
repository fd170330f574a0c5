#pragma once

#include <lockstep/core/tensor.h>
#include <lockstep/kernels/dropout_mask.h>

namespace lockstep {

/// The type and shape of a tensor that holds DropoutCounters.
TensorSpec dropout_counters_spec();

/// (x, counters) -> x with elements dropped and the rest scaled up. x's first dimension is the sample, and
/// elements are numbered within it. No mask is stored: the gradient draws it again.
struct Dropout final : Op {
  explicit Dropout(DropoutSite site) : site(site) {}

  std::string_view name() const override { return "dropout"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }

  DropoutSite site;
};

/// x itself if the site is not active or the counters are absent, as they are in evaluation.
Tensor dropout(Tensor x, DropoutSite site, Tensor counters, Where where = Where::current());

}  // namespace lockstep
