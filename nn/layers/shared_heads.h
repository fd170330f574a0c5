#pragma once

#include <lockstep/distributed/mesh.h>
#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// For a tensor group that is larger than the number of key/value heads. The `sharers` of one such head each
/// hold and compute a slice of it, so no weight is repeated, and they exchange their slices here. Takes this
/// rank's queries, key slice and value slice, and gives what `layout` describes.
Tensor gather_shared_head(Tensor qkv, const HeadLayout& layout, const Axis& sharers);

}  // namespace lockstep
