#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

// Every output that a user names passes through here before anything is written. We replace only what the
// same command wrote, and never an input.
namespace lockstep {

struct OutputKind {
  static OutputKind prepared_data();
  static OutputKind predictions();

  /// A text file that has `mark` near its start.
  static OutputKind text(std::string_view name, std::string_view mark);

  /// For a command that was told to replace whatever is there.
  static OutputKind anything();

  std::string_view name;
  std::function<bool(const std::filesystem::path&)> is_one;
};

/// Throws a `config` error unless a file of this kind may be written at `output`.
void check_output(const std::filesystem::path& output, const OutputKind& kind,
                  const std::vector<std::filesystem::path>& inputs = {});

/// Throws a `config` error for a place among a run's checkpoints, since those are removed in time.
void check_outside_checkpoints(const std::filesystem::path& output);

}  // namespace lockstep
