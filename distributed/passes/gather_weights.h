#pragma once

#include <lockstep/distributed/bucket.h>

namespace lockstep {

/// A pass for a graph that reads the wholes of `weights`, and has no dead nodes. It gathers
/// each sharded bucket while the block before the one that needs it runs.
///  - Under ZeRO 3 the whole is a temporary, which lasts for one block of one direction. Two are alive at a
///  time.
///  - Under ZeRO 1 and 2 `weights` holds it, and it is gathered only if it `is_stale`: each rank has updated
///    its own part since the last gather.
Graph gather_weights(Graph graph, std::span<const Bucket> buckets, const FlatBuffer& weights, bool is_stale);

}  // namespace lockstep
