#pragma once

#include <span>
#include <string>

#include <lockstep/core/tensor.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// One parameter's elements in a flat buffer, padding included.
struct Slot {
  std::string name;
  Range elements;
};

/// Appends the all-reduces that sum a flat gradient over the data-parallel ranks. `slots` adjoin, in the
/// order of the forward pass; runs of them are reduced together once they reach `bucket_bytes`. Lowering
/// moves each bucket up to where its last gradient is written, so it travels while the rest of backward runs.
void reduce_in_buckets(Tensor gradient, std::span<const Slot> slots, int64_t bucket_bytes, const Axis& data);

}  // namespace lockstep
