#pragma once

#include <vector>

#include <lockstep/core/tensor.h>

namespace lockstep {

/// A tensor to differentiate by, and the tensor of the same shape that receives its gradient.
struct Leaf {
  Tensor value;
  Tensor gradient;
};

/// Records the backward pass from `result`, whose own gradient is `seed`, to the leaves. The first write to
/// each leaf's gradient replaces it and later ones accumulate, so nothing needs zeroing.
/// Returns the tensor from which to read `result` afterwards: see Backward::supply_output.
Tensor differentiate(Tensor result, Tensor seed, const std::vector<Leaf>& leaves);

/// What a gradient rule sees of the node that it differentiates.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual size_t input_count() const = 0;
  virtual Tensor input(size_t index) const = 0;
  virtual Tensor output(size_t index = 0) const = 0;

  /// Absent if the result does not depend on that output. At least one is present.
  virtual Tensor output_gradient(size_t index = 0) const = 0;

  /// Whether the input depends on a leaf. A rule can skip the work for one that does not.
  virtual bool needs_gradient(size_t index) const = 0;

  /// The type that spares `add_gradient` a cast: that of a leaf's gradient, otherwise the input's own.
  virtual DType gradient_dtype(size_t index) const = 0;

  /// Adds a term to an input's gradient. A leaf's term that the rule has just recorded goes straight to the
  /// leaf's gradient, so the rule must not use it afterwards.
  virtual void add_gradient(size_t index, Tensor term) = 0;

  /// Says that the rule has computed the node's first output again on its way. If that is the result being
  /// differentiated, the forward nodes that made it are left without a reader and can be dropped.
  virtual void supply_output(Tensor recomputed) = 0;
};

}  // namespace lockstep
