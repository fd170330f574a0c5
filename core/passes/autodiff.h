#pragma once

#include <vector>

#include <lockstep/core/graph/record.h>

namespace lockstep {

/// A tensor to differentiate by, and the tensor of the same shape that receives its gradient.
struct Leaf {
  Tensor value;
  Tensor gradient;
};

/// A further result, with its own gradient.
struct Seed {
  Tensor value;
  Tensor gradient;
};

/// Records the backward pass from `result`, whose own gradient is `seed`, to the leaves. The first write to
/// each leaf's gradient replaces it and later ones accumulate, so nothing needs zeroing.
/// Returns the tensor from which to read `result` afterwards: see Backward::supply_output.
Tensor differentiate(Tensor result, Tensor seed, const std::vector<Leaf>& leaves,
                     const std::vector<Seed>& others = {});

}  // namespace lockstep
