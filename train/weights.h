#pragma once

#include <functional>

#include <lockstep/train/replica.h>

// Moves weights between the flat buffers on a device and the logical tensors that files and seeds speak of.
namespace lockstep {

/// Gives the FP32 values of one block of a logical tensor, row-major.
using BlockSource = std::function<void(const LogicalTensor&, const Block&, float* values)>;

/// Fills any FP32 buffer with the store's layout, and with the master weights also their working copy.
/// A rank asks only for the blocks that it holds.
void fill_buffer(Replica& replica, const StateRef& flat, const BlockSource& source);

/// Fresh weights, as transformers draws them.
BlockSource fresh_weights(uint64_t seed);

/// The model's logical tensors, each once, in the order of their declaration.
std::vector<LogicalTensor> logical_tensors(const std::vector<ParameterSpec>& parameters);

/// Shows the first rank each whole logical tensor in that order, one at a time. All ranks call it.
void gather_weights(Replica& replica, const std::function<void(std::span<const float>)>& visit);

}  // namespace lockstep
