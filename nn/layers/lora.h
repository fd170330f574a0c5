#pragma once

#include <lockstep/nn/layers/layers.h>
#include <lockstep/nn/layers/linear_weight.h>

namespace lockstep {

/// The LoRA adapters of the layers that make up one product. Each adds x·Aᵀ·Bᵀ, scaled, to its layer's
/// outputs.
///
/// The A matrices are stacked, and the B matrices act as one block-diagonal matrix, so all adapters take two
/// thin products. The second writes the layer's result and the base product adds to it, so nothing is joined
/// or added in a pass of its own. Backward does the same.
///
/// An adapter splits as its layer does: B by its rows, or A by its columns. The other matrix is whole on each
/// rank, and gets a part of its gradient there.
class Adapters {
 public:
  struct Layer {
    Scope scope;
    int64_t outputs = 0;      ///< Of the whole layer.
    std::vector<Range> rows;  ///< Those that this rank computes.
  };

  Adapters() = default;

  /// The product's outputs are the layers', side by side. `placement` is that of its weight.
  Adapters(const Scope& product, std::span<const Layer> layers, int64_t inputs, const Placement& placement);

  /// x·weightᵀ + bias, with the updates if there are any. The bias may be absent.
  Tensor apply(Tensor x, const LinearWeight& weight, Tensor bias) const;

 private:
  /// Adapters that the config treats alike, which is usually all.
  struct Stacked {
    Parameter down;
    Parameter up;  ///< A row for each of the product's outputs: zeros for those of other layers.
    std::vector<Range> outputs;  ///< Each adapter's.
  };

  Tensor block_scales(size_t stack, int64_t outputs) const;

  std::optional<Scope> scope_;
  std::optional<DropoutLayer> dropout_;
  std::vector<Stacked> stacks_;
};

}  // namespace lockstep
