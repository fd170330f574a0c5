#pragma once

#include <optional>
#include <string>

#include <lockstep/experiment/experiment.h>

namespace lockstep {

/// Nothing if the model and its loss give the same result on packed rows as on padded ones. Otherwise the
/// first thing that could tell them apart: "softmax in mixer, at model.cpp:40, mixes tokens".
std::optional<std::string> find_need_for_padding(const Experiment& experiment, const SampleFormat& format);

}  // namespace lockstep
