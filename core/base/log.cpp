#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>

#include <fmt/format.h>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/base/strings.h>

namespace lockstep {
namespace {

std::mutex mutex;
bool silent = false;
bool brief_line_is_shown = false;

enum class Output { line, brief_line, error };

std::string for_a_terminal(std::string_view text) {
  return terminal_safe(text, "\n\t");
}

void emit(std::FILE* stream, std::string_view prefix, std::string_view text, Output kind = Output::line) {
  const std::lock_guard lock(mutex);
  if (silent && kind != Output::error) return;
  if (brief_line_is_shown) std::fputs("\r\033[K", stdout);
  std::fflush(stdout);
  brief_line_is_shown = kind == Output::brief_line;
  // Unchecked: a log that has filled its disk or lost its reader is no reason to lose the run.
  std::fputs(fmt::format("{}{}{}", prefix, for_a_terminal(text), brief_line_is_shown ? "" : "\n").c_str(),
             stream);
  std::fflush(stream);
}

}  // namespace

void say(std::string_view line) {
  emit(stdout, "", line);
}

void say_briefly(std::string_view line) {
  emit(stdout, "", line, Output::brief_line);
}

void print_now(std::string_view text) {
  const std::lock_guard lock(mutex);
  if (silent) return;
  const std::string shown = isatty(STDOUT_FILENO) == 1 ? for_a_terminal(text) : std::string(text);
  if (std::fwrite(shown.data(), 1, shown.size(), stdout) < shown.size() || std::fflush(stdout) != 0)
    fail(Category::io, "cannot write the output: {}", std::generic_category().message(errno));
}

void print_line(std::string_view line) {
  print_now(fmt::format("{}\n", line));
}

void notice(std::string_view message) {
  emit(stderr, "note: ", message);
}

void warn(std::string_view message) {
  emit(stderr, "warning: ", with_hanging_indent(message));
}

void announce_error(std::string_view report) {
  emit(stderr, "", report, Output::error);
}

void silence_log() {
  const std::lock_guard lock(mutex);
  silent = true;
}

}  // namespace lockstep
