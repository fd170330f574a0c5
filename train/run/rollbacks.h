#pragma once

#include <string>

#include <lockstep/experiment/step_set.h>
#include <lockstep/train/run/folder.h>

namespace lockstep {

/// A run's rollbacks.json: the steps that it has given up after spikes.
struct Rollbacks {
  static Rollbacks of(const RunFolder& run);
  static Rollbacks parse(const std::string& text);
  std::string to_json() const;

  /// Notes a spike, and returns the steps to give up, of which none is before `earliest`. That is the spike
  /// alone, unless giving up so few has just failed.
  Range add(int64_t spike, int64_t earliest);

  /// Whether this step comes just after a widened range. Its weights were then sound long before the spike,
  /// so its batch is at fault, and going further back would not help.
  bool follows_widened_range(int64_t step) const;

  StepSet dropped;  ///< A range for each.
};

/// Takes a run that no job holds back to its newest checkpoint before this step, and returns that one's step.
/// The later ones go to superseded/, with a copy of the metrics.
int64_t rewind_run(const std::filesystem::path& folder, int64_t before);

}  // namespace lockstep
