#pragma once

#include <optional>
#include <string>

#include <lockstep/experiment/experiment.h>

// What trial recordings tell of a model and its loss, whatever the layout.
namespace lockstep {

/// Refuses one whose result would depend on how a batch is cut into replicas' shares and micro-batches, or
/// that computes with the size of a shard.
void check_layout_independence(const Experiment& experiment, const SampleFormat& format, bool training);

/// Nothing if they give the same result on packed rows as on padded ones. Otherwise the first thing that
/// could tell them apart: "softmax in mixer, at model.cpp:40, mixes the tokens".
std::optional<std::string> find_need_for_padding(const Experiment& experiment, const SampleFormat& format);

}  // namespace lockstep
