#pragma once

#include <string_view>

// All that the program tells people. Any thread may call these. Control characters, as a path or a file may
// bring them, are shown as escapes.
namespace lockstep {

/// A line of ordinary output, on standard output.
void say(std::string_view line);

/// The same, for a terminal, where the next message of any kind takes its place.
void say_briefly(std::string_view line);

/// Text that is a command's result, on standard output. A file or a pipe gets it without escapes. If it
/// cannot be written, that is an `io` error.
void print_now(std::string_view text);
void print_line(std::string_view line);

/// Something that needs no action, on standard error.
void notice(std::string_view message);

/// Something that may need action, on standard error.
void warn(std::string_view message);

/// The report of the error that ends the job, on standard error.
void announce_error(std::string_view report);

/// Drops all later messages but errors. All ranks but the first do, so that a job says each thing once.
void silence_log();

}  // namespace lockstep
