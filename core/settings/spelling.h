#pragma once

#include <optional>
#include <string_view>

namespace lockstep {

/// The number of slips, such as a wrong, missing, extra or swapped letter, that turn `known` into `given`.
/// Nothing if there are too many for it to be a misspelling. Letter case and '-' for '_' are free.
std::optional<int> slips(std::string_view given, std::string_view known);

/// Whether one name looks like a longer form of the other: max_steps and steps, learning_rate and lr.
bool related(std::string_view given, std::string_view known);

}  // namespace lockstep
