#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>

#include <fmt/format.h>

namespace lockstep {

/// What went wrong. The value is the program's exit code.
enum class Category {
  config = 2,       ///< Usage, keys, shapes, unsupported choices.
  data = 3,         ///< Data sets and model files.
  memory = 4,       ///< The job does not fit.
  numerical = 5,    ///< A NaN or an infinity.
  device = 6,       ///< CUDA, a kernel, unsupported hardware.
  distributed = 7,  ///< A lost or stuck rank, NCCL, MPI.
  io = 8,           ///< Checkpoints, disk.
  internal = 70,    ///< A bug.
};

std::string_view name_of(Category category);

/// The one exception type. Code that catches it on the way up fills in what the thrower could not know.
struct Error : std::exception {
  Error(Category category, std::string message);

  /// The exception being handled as an Error: the standard library's are given a category.
  static Error from_current_exception();

  const char* what() const noexcept override { return message.c_str(); }

  /// The text that users see: "error[data] rank 3, step 1200: ...".
  std::string report() const;

  Category category;
  std::string message;  ///< The cause on the first line; where it is and what to do on further ones.
  std::optional<int> rank;
  std::optional<int64_t> step;
  std::string operation;  ///< The instruction that was running, if any.
  bool recoverable;       ///< Whether starting the job again, with nothing repaired, can succeed.
};

template <class... Args>
[[noreturn]] void fail(Category category, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(category, fmt::format(format, std::forward<Args>(args)...));
}

[[noreturn]] void fail_invariant(std::string_view invariant, std::source_location where);

/// States an invariant of our own code. A breach is an `internal` error, never the user's fault.
inline void expect(bool holds, std::string_view invariant,
                   std::source_location where = std::source_location::current()) {
  if (!holds) fail_invariant(invariant, where);
}

}  // namespace lockstep
