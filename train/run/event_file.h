#pragma once

#include <lockstep/data/files/file.h>
#include <lockstep/train/run/metrics.h>

namespace lockstep {

/// A run's metrics for TensorBoard.
class EventFile {
 public:
  /// Starts a file in `folder` with all that `metrics` holds, and empties those of earlier jobs. So after any
  /// crash and resume both tell the same story.
  EventFile(const std::filesystem::path& folder, const std::filesystem::path& metrics);

  void add(const MetricsLine& line);

 private:
  double time_;  // of the latest line that had one
  OutputFile file_;
};

}  // namespace lockstep
