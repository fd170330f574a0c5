#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// A prompt for each line that is not blank. A file named *.jsonl, *.ndjson or *.json has objects with the
/// key `prompt`.
std::vector<std::string> read_prompts(const std::filesystem::path& file);

}  // namespace lockstep
