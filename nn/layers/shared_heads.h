#pragma once

#include <lockstep/distributed/mesh.h>
#include <lockstep/nn/module.h>

namespace lockstep {

/// The ranks that use this rank's key/value head. Refuses a tensor group that the heads do not suit.
Axis sharers_of_head(const Scope& scope, int kv_heads, int head_dim);

/// For a tensor group that is larger than the number of key/value heads. The `sharers` of one such head each
/// hold and compute a slice of it, so no weight is repeated, and they exchange their slices here. Takes this
/// rank's queries, key slice and value slice, and gives the same with the whole key and value.
Tensor gather_shared_head(Tensor qkv, int64_t queries, int64_t head_dim, const Axis& sharers);

}  // namespace lockstep
