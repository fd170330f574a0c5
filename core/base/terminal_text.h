#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// The text on one line, with escapes for all that a terminal would obey rather than show. The control
/// characters in `kept` stay as they are.
std::string terminal_safe(std::string_view text, std::string_view kept = "");

/// The same, but line breaks stay, each followed by `indent`.
std::string terminal_safe_lines(std::string_view text, std::string_view indent = "");

}  // namespace lockstep
