#pragma once

#include <lockstep/nn/module.h>

// The small layers that every rank runs whole.
namespace lockstep {

class LayerNorm final : public Module {
 public:
  LayerNorm(const Scope& scope, int64_t width, double epsilon);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  Parameter bias_;
  float epsilon_;
};

class RmsNorm final : public Module {
 public:
  RmsNorm(const Scope& scope, int64_t width, double epsilon);

 private:
  Tensor forward(Tensor x) const override;

  Parameter gain_;
  float epsilon_;
};

/// Records nothing in evaluation or at probability 0.
class DropoutLayer final : public Module {
 public:
  DropoutLayer(const Scope& scope, double probability);

 private:
  Tensor forward(Tensor x) const override;

  DropoutSite site_;
};

/// Takes tokens [batch, length] and gives the learned vector of each one's position.
class PositionEmbedding final : public Module {
 public:
  PositionEmbedding(const Scope& scope, int64_t positions, int64_t width, float deviation);

 private:
  Tensor forward(Tensor tokens) const override;

  Parameter table_;
  int32_t positions_;
};

}  // namespace lockstep
