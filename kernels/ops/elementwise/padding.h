#pragma once

#include <lockstep/kernels/ops.h>

namespace lockstep {

/// A new floating-point tensor of zeros.
Tensor zeros(Graph& graph, TensorSpec spec, Where where = Where::current());

/// x as the columns from `first` on of a tensor that has `total`, of which the others are zero.
Tensor pad_columns(Tensor x, int64_t first, int64_t total, Where where = Where::current());

}  // namespace lockstep
