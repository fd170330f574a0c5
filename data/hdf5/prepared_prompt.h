#pragma once

#include <string>

namespace lockstep {

/// On sentences for which `prepare` was given a prompt, even an empty one: its length in bytes.
constexpr const char* kPromptAttribute = "prompt_bytes";

/// False for a dataset from elsewhere, whose tokens are the user's own.
bool was_prepared_without_prompt(const std::string& path, const std::string& dataset);

}  // namespace lockstep
