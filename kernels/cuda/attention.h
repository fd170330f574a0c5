#pragma once

#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

/// Attention and its gradient: cuDNN's kernels where they apply, and our own elsewhere.
void add_attention_kernels(KernelTable<Context>& table);

}  // namespace lockstep::cuda
