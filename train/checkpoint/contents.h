#pragma once

#include <lockstep/train/checkpoint/identity.h>

namespace lockstep {

/// Hashes of the training data and of the weights that the run starts from. The time that they take is
/// bounded whatever the size of either, but for opening each file.
RunIdentity::Contents contents_of(const Experiment& experiment);

/// That of a Hugging Face folder's weights, if they can be read.
std::optional<std::string> hash_of_weights(const std::filesystem::path& path);

}  // namespace lockstep
