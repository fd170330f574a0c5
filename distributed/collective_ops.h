#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/mesh.h>

// Collectives as ops. Along an axis of one rank, each of these functions records no work, but the first two
// still tell the checker of placements what a larger group would exchange.
namespace lockstep {

/// The sum of the ranks' partial results, on every rank. Its gradient passes through.
Tensor sum_partials(Tensor partial, const Axis& axis, Where where = Where::current());

/// x itself, about to be used differently by each rank. Its gradient is the sum of theirs.
Tensor fan_out(Tensor x, const Axis& axis, Where where = Where::current());

/// Both in turn, for a few numbers of each token. Sequence parallelism leaves it one all-reduce.
Tensor sum_among(Tensor partial, const Axis& axis, Where where = Where::current());

// No gradient flows through the rest. Their parts lie along the first dimension, one for each rank.

/// Replaces x by the sum of all ranks' x.
void sum_in_place(Tensor x, const Axis& axis, Where where = Where::current());

/// Writes that sum to `sum`.
void sum_into(Tensor sum, Tensor x, const Axis& axis, Where where = Where::current());

/// All ranks' parts, stacked. They go to `into` if that is present.
Tensor all_gather(Tensor part, const Axis& axis, Tensor into = {}, Where where = Where::current());

/// This rank's part of the sum of all ranks' stacks. It goes to `into` if that is present.
Tensor reduce_scatter(Tensor stack, const Axis& axis, Tensor into = {}, Where where = Where::current());

/// This rank's part of each rank's stack, stacked.
Tensor all_to_all(Tensor stack, const Axis& axis, Where where = Where::current());

/// A gather and a reduce-scatter on a vector of equal parts: the first fills in the others' parts, and the
/// second leaves the sum in this rank's own.
void all_gather_in_place(Tensor whole, const Axis& axis, Where where = Where::current());
void reduce_scatter_in_place(Tensor whole, const Axis& axis, Where where = Where::current());

/// The two ends of a transfer between the ranks at two indices of the axis.
void send(Tensor x, const Axis& axis, int to, Where where = Where::current());
void receive(Tensor x, const Axis& axis, int from, Where where = Where::current());

}  // namespace lockstep
