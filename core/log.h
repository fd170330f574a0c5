#pragma once

#include <string_view>

namespace lockstep {

/// Tells the user something that needs no action, on standard error.
void notice(std::string_view message);

/// Tells the user something that may need action, on standard error.
void warn(std::string_view message);

/// Drops later notices and warnings. All ranks but the first do, so that a job says each thing once.
void silence_log();

}  // namespace lockstep
