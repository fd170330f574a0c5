#pragma once

#include <string>

#include <lockstep/experiment/step_set.h>

namespace lockstep {

/// A run's rollbacks.json: the steps that it has given up after spikes.
struct Rollbacks {
  /// The empty text has none.
  static Rollbacks parse(const std::string& text);
  std::string to_json() const;

  /// Notes a spike, and returns the steps to give up, of which none is before `earliest`. That is the spike
  /// alone, unless giving up so few has just failed.
  Range add(int64_t spike, int64_t earliest);

  StepSet dropped;  ///< A range for each.
};

}  // namespace lockstep
