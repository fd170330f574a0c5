#pragma once

#include <lockstep/train/replica.h>
#include <lockstep/train/weight_source.h>

// Puts logical tensors into a device's memory. It goes a few megabytes at a time, and a rank asks only for
// what it holds.
namespace lockstep {

/// Fills all of this rank's weights: trained, frozen and quantized.
void fill_weights(Replica& replica, const BlockSource& source);

/// Fills this rank's own part of one of a store's buffers.
void fill_buffer(Executor& executor, const ParameterStore& store, const FlatBuffer& buffer,
                 const BlockSource& source);

void fill_weight(Executor& executor, const LoneWeight& weight, const BlockSource& source);

}  // namespace lockstep
