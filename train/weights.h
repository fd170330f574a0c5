#pragma once

#include <functional>

#include <lockstep/train/replica.h>

// Moves weights between the flat buffers on a device and the logical tensors that files and seeds speak of.
// Both ways go a few megabytes at a time, so no rank needs room for more than its own part of the model.
namespace lockstep {

/// Gives the FP32 values of one block of a logical tensor, row-major.
using BlockSource = std::function<void(const LogicalTensor&, const Block&, float* values)>;

/// Fills this rank's own part of an FP32 buffer, and with the master weights also that of their working copy.
void fill_buffer(Replica& replica, const FlatBuffer& buffer, const BlockSource& source);

/// Fresh weights, as transformers draws them.
BlockSource fresh_weights(uint64_t seed);

/// Shows the first rank the elements of all the experiment's tensors, in order. All ranks call it.
void stream_weights(Replica& replica, const std::function<void(std::span<const float>)>& visit);

}  // namespace lockstep
