#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// A reader of files that may come from anywhere, with inputs to start mutating from.
struct FuzzTarget {
  /// Whether the reader takes the input. Anything but success or an orderly refusal is thrown on.
  bool accepts(std::string_view input) const {
    try {
      read(input);
      return true;
    } catch (const Error& error) {
      if (error.category == Category::internal) throw;
      return false;
    }
  }

  std::string name;
  void (*read)(std::string_view input);  ///< Also `expect`s what the reader promises of its result.
  std::vector<std::string> valid;
  std::vector<std::string> invalid;
};

std::vector<FuzzTarget> data_targets();
std::vector<FuzzTarget> train_targets();

inline std::vector<FuzzTarget> fuzz_targets() {
  std::vector<FuzzTarget> targets = data_targets();
  const std::vector<FuzzTarget> more = train_targets();
  targets.insert(targets.end(), more.begin(), more.end());
  return targets;
}

}  // namespace lockstep
