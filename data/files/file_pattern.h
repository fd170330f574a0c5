#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// Replaces each glob by its matches in natural order (part-2 before part-10), and refuses one that has none.
/// A plain path, or the name of a file that exists, stands for itself.
std::vector<std::string> expand_patterns(const std::vector<std::string>& patterns);

}  // namespace lockstep
