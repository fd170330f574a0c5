#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/nn/module.h>

// Linear layers on the last axis. A ColumnLinear followed by a RowLinear is tensor parallel: the pair
// exchanges one all-reduce going forward and one going backward. Between the two each rank has only a share
// of the features, so a model that mixes them there, other than by `swiglu` and SelfAttention, is refused.
// These two can also be quantized and given LoRA adapters.
namespace lockstep {

struct LinearOptions {
  /// Of fresh weights; biases then start at zero. By default both are drawn as in PyTorch.
  std::optional<Init> init;
  bool bias = true;
  bool stored_transposed = false;  ///< Files hold [inputs, outputs], as for GPT-2.
};

/// Every rank of a tensor group runs it whole.
class Linear final : public Module {
 public:
  Linear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options = {});

 private:
  Tensor forward(Tensor x) const override;

  Parameter weight_;
  Parameter bias_;
};

/// Each rank computes its share of the output features from the whole input.
class ColumnLinear final : public Module {
 public:
  ColumnLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options = {});

  /// Consecutive outputs with one name are ranges of one stored tensor.
  struct Output {
    std::string name;
    int64_t features = 0;
  };

  /// Several projections of one input as one product: the result is each one's share, side by side.
  /// They are named under `parent`.
  ColumnLinear(const Scope& parent, int64_t inputs, const std::vector<Output>& outputs,
               const LinearOptions& options = {});

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<Parts> parts_;
};

/// Each rank multiplies its share of the input features, and all get the sum.
class RowLinear final : public Module {
 public:
  RowLinear(const Scope& scope, int64_t inputs, int64_t outputs, const LinearOptions& options = {});

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace lockstep
