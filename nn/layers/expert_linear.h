#pragma once

#include <lockstep/kernels/ops/experts/sorted_rows.h>
#include <lockstep/nn/layers/experts.h>
#include <lockstep/nn/layers/linear_weight.h>

namespace lockstep {

/// One linear layer of the experts that this rank holds, with its adapters.
class ExpertLinear {
 public:
  /// A bias is a product with so many columns, of which only the first counts. Tensor cores take no fewer.
  static constexpr int64_t kBiasColumns = 8;

  /// `layer` is the path of its weights, and `own` this rank's experts.
  ExpertLinear(const Scope& layer, int64_t inputs, int64_t outputs, Range own,
               const MixtureOfExperts::Options& options);

  /// If there is a bias, each row's is multiplied by its row of `bias_factors`.
  Tensor operator()(const SortedRows& rows, Tensor x, Tensor bias_factors) const;

 private:
  Scope scope_;
  LinearWeight weight_;
  Parameter bias_;
  Parameter down_;
  Parameter up_;
};

}  // namespace lockstep
