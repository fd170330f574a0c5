#pragma once

#include <string>
#include <vector>

#include <lockstep/nn/linear_parts.h>

// Linear layers that split over the tensor group. A column layer followed by a row layer exchanges one
// all-reduce going forward and one going backward, and whatever lies between them works on shards.
namespace lockstep {

struct LinearOptions {
  float deviation = 0.02F;  ///< Of the fresh weights. Biases start at zero.
  bool bias = false;
  bool stored_transposed = false;  ///< Files hold [inputs, outputs], as for GPT-2.
};

/// Each rank computes its share of the output features from the whole input.
class ColumnLinear final : public Module {
 public:
  /// Consecutive outputs with one name are ranges of one stored tensor.
  struct Output {
    std::string name;
    int64_t features = 0;
  };

  /// Several projections of one input as one product: the result is each one's share, side by side.
  /// They are named under `parent`.
  ColumnLinear(const Scope& parent, int64_t inputs, const std::vector<Output>& outputs,
               const LinearOptions& options);

 private:
  Tensor forward(Tensor x) const override;

  /// There is one, unless some outputs are frozen and others not.
  struct Product {
    LinearWeight weight;
    Parameter bias;
  };
  /// For the outputs of one name.
  struct Update {
    int64_t features = 0;
    std::optional<Adapter> adapter;
  };

  std::vector<Product> products_;
  std::vector<Update> updates_;
};

/// Each rank multiplies its share of the input features, and all get the sum.
class RowLinear final : public Module {
 public:
  RowLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options);

 private:
  Tensor forward(Tensor x) const override;

  LinearWeight weight_;
  Parameter bias_;
  std::optional<Adapter> adapter_;
};

}  // namespace lockstep
