#pragma once

#include <chrono>

#include <lockstep/train/run/metrics.h>

namespace lockstep {

/// Shows a run on standard output: one line that is redrawn on a terminal, or a plain line every few seconds
/// in a log.
class Progress {
 public:
  explicit Progress(int64_t steps);

  void show(const StepMetrics& metrics);
  void show(const Evaluation& evaluation, int64_t step);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t steps_;
  bool on_terminal_;
  std::optional<Clock::time_point> shown_at_;
  // Sums in which older steps fade, so that the rate and the time left follow a change without flickering.
  double recent_seconds_ = 0;
  double recent_amount_ = 0;
  double recent_steps_ = 0;
};

}  // namespace lockstep
