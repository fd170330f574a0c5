#pragma once

#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// The plain weights of the function that was trained: quantized ones as their blocks round them, and each
/// with its adapter's update added. It gives whole rows, from and to multiples of kBlockWeights or the last.
BlockSource merged_weights(BlockSource source, const ModelOutline& model, const Tuning& tuning);

}  // namespace lockstep
