#pragma once

#include <lockstep/distributed/bucket.h>

namespace lockstep {

/// Which of a step's micro-batches a graph is for.
struct Accumulation {
  bool is_first = true;
  bool is_last = true;

  auto operator<=>(const Accumulation&) const = default;
};

/// A pass for a backward graph that writes to the wholes of `gradients`. It sums each bucket
/// over its gradient group as soon as its last gradient is written, so that it travels while backward
/// goes on.
///  - A bucket that `gradients` holds whole adds up over the micro-batches, and is summed after the last: all
///    of it, or under ZeRO 1 each rank's own part.
///  - Under ZeRO 2 and 3 the whole is a temporary. Every micro-batch sums it, and keeps this rank's part.
///  - For bitwise gradients, each rank instead receives its part of every replica's micro-batch, and
///    adds those in order. What is to be held whole is gathered after the last.
Graph reduce_gradients(Graph graph, std::span<const Bucket> buckets, const FlatBuffer& gradients,
                       Accumulation accumulation);

/// Adds the parts of a stack to `sum` one after another, or to zero.
void add_in_order(Tensor sum, Tensor stack, Write write);

/// A pass that is to `accumulate_into` as bitwise gradients are to others: every copy into `totals` becomes
/// the sum of all replicas' values, in order.
Graph total_in_order(Graph graph, const StateRef& totals, const Axis& replicas, Accumulation accumulation);

/// A pass for a graph that reads the wholes of `weights`, and has no dead nodes. It gathers
/// each sharded bucket while the block before the one that needs it runs.
///  - Under ZeRO 3 the whole is a temporary, which lasts for one block of one direction. Two are alive at a
///  time.
///  - Under ZeRO 1 and 2 `weights` holds it, and it is gathered only if it `is_stale`: each rank has updated
///    its own part since the last gather.
Graph gather_weights(Graph graph, std::span<const Bucket> buckets, const FlatBuffer& weights, bool is_stale);

}  // namespace lockstep
