#pragma once

#include <stop_token>

#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/train/engine.h>

// Puts logical tensors into a device's memory. It goes a few megabytes at a time, and a rank asks only for
// what it holds.
namespace lockstep {

/// Fills all of this rank's weights: trained, frozen and quantized, and its statistics.
void fill_weights(Engine& engine, const WeightSource& model, const Team& team = {});

/// Fills this rank's own part of a bucket, in each of the places given. If the `team` are all replicas that
/// hold it whole, each reads only the share that it would save, so it opens one shard of a checkpoint.
void fill_bucket(Executor& executor, const ParameterStore& store, size_t bucket,
                 const std::vector<StateRef>& places, const WeightSource& source, const Team& team = {});

/// The start of a frozen weight as a device holds it, in windows of kElementsAtATime elements.
using PackedWeight = std::vector<std::vector<std::byte>>;

/// As many windows as it gets to before the stop.
PackedWeight pack_weight(const ParameterSpec& spec, DType precision, const WeightSource& source,
                         const std::stop_token& stop);

void fill_weight(Executor& executor, const FrozenWeight& weight, const WeightSource& source,
                 PackedWeight start = {});

}  // namespace lockstep
