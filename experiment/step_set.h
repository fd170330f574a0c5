#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// Steps, as `train.skip_steps` lists them.
struct StepSet {
  /// Of a text such as "[1200, 1350-1360]". Nothing if it is not one.
  static std::optional<StepSet> parse(const std::string& text);

  bool contains(int64_t step) const;

  /// The first of `steps` that only one of the two contains.
  std::optional<int64_t> first_difference(const StepSet& other, Range steps) const;

  std::vector<Range> ranges;
};

}  // namespace lockstep
