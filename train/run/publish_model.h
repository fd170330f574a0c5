#pragma once

#include <filesystem>
#include <functional>

namespace lockstep {

/// Has `write` fill an empty folder, and only then moves its files to `folder`. An earlier model's files go,
/// and all others stay. A folder that is new appears whole.
void publish_model(const std::filesystem::path& folder,
                   const std::function<void(const std::filesystem::path&)>& write);

}  // namespace lockstep
