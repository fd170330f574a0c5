#pragma once

#include <lockstep/nn/blueprint.h>

// What column and row layers are both made of.
namespace lockstep {

/// A matrix [outputs, inputs]. If it is frozen and the tuning says so, it is held in quantized blocks.
class LinearWeight {
 public:
  LinearWeight() = default;
  LinearWeight(const Scope& scope, ParameterSpec spec);

  /// x·weightᵀ + bias. The bias may be absent.
  Tensor apply(Tensor x, Tensor bias, Where where = Where::current()) const;

 private:
  const Blueprint* blueprint_ = nullptr;
  Parameter weight_;
  std::optional<QuantizedMatrix> blocks_;
};

/// LoRA's update of a layer: x·Aᵀ·Bᵀ, scaled. It splits as the layer does: B by its rows, or A by its
/// columns. The other matrix is whole on each rank, and gets a part of its gradient there.
class Adapter {
 public:
  struct Share {
    int64_t outputs = 0;  ///< Of the whole layer.
    int64_t inputs = 0;
    std::vector<Range> rows;       ///< For a column layer: this rank's outputs.
    std::optional<Range> columns;  ///< For a row layer: this rank's inputs.
  };

  Adapter(const Scope& layer, const Share& share);

  Tensor operator()(Tensor x) const;

 private:
  std::string path_;
  float scale_;
  Parameter down_;
  Parameter up_;
};

}  // namespace lockstep
