#pragma once

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/ops/norm/channel_norm_math.h>

namespace lockstep::cuda {

/// Queues ChannelPooling::pool_moments for every group.
void pool_moments(ChannelPooling pooling, const float* from, ChannelPooling::Moments to, cudaStream_t stream);

}  // namespace lockstep::cuda
