#pragma once

#include <optional>

#include <lockstep/kernels/image_ops.h>
#include <lockstep/nn/module.h>

// Layers for [batch, height, width, channels]. Each computes what its namesake in PyTorch does, and names its
// weights as that does. Every rank of a tensor group runs them whole.
namespace lockstep {

struct Conv2dOptions {
  Pair stride = 1;
  Pair padding = 0;
  Pair dilation = 1;
  int groups = 1;
  bool bias = true;
  std::optional<Init> init;  ///< Of the weight. By default it is PyTorch's.
};

class Conv2d final : public Module {
 public:
  Conv2d(const Scope& scope, int64_t inputs, int64_t outputs, Pair kernel, const Conv2dOptions& options = {});

 private:
  Tensor forward(Tensor x) const override;

  ConvOptions options_;
  Parameter weight_;
  Parameter bias_;
};

/// Takes [batch, ..., channels]. Training normalises with the statistics of the global batch, so the result
/// does not depend on the number of ranks, and a step is one pass unless the config allows otherwise.
/// Evaluation uses the running statistics, and so does training if those are frozen.
class BatchNorm final : public Module {
 public:
  BatchNorm(const Scope& scope, int64_t channels, double epsilon = 1e-5, double momentum = 0.1);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  Parameter bias_;
  Parameter mean_;
  Parameter variance_;
  float epsilon_;
  double momentum_;
  bool is_frozen_;
};

/// Takes [batch, ..., channels].
class GroupNorm final : public Module {
 public:
  GroupNorm(const Scope& scope, int groups, int64_t channels, double epsilon = 1e-5);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  Parameter bias_;
  int groups_;
  float epsilon_;
};

}  // namespace lockstep
