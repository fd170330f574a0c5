#pragma once

#include <lockstep/core/tensor.h>
#include <lockstep/distributed/mesh.h>

// Collectives as ops. Along an axis of one rank, each of these functions records no work.
namespace lockstep {

/// The sum of the ranks' partial results, on every rank. Its gradient passes through.
Tensor sum_partials(Tensor partial, const Axis& axis, Where where = Where::current());

/// x itself, about to be used differently by each rank. Its gradient is the sum of theirs.
Tensor fan_out(Tensor x, const Axis& axis, Where where = Where::current());

/// Replaces x by the sum of all ranks' x.
void sum_in_place(Tensor x, const Axis& axis, Where where = Where::current());

/// All ranks' x, stacked along a new first dimension. No gradient flows through it.
Tensor all_gather(Tensor x, const Axis& axis, Where where = Where::current());

}  // namespace lockstep
