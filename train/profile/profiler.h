#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/core/runtime/timeline.h>
#include <lockstep/distributed/transport/world.h>
#include <lockstep/train/engine.h>

namespace lockstep {

/// Times the steps that the config's `profile` asks for, and reports on them. All ranks make the same calls.
class Profiler {
 public:
  /// For a job that begins with `first_step`.
  Profiler(Engine& engine, int64_t first_step);

  bool starts_with(int64_t step) const { return step == first_ && first_ <= last_; }
  bool ends_with(int64_t step) const { return step == last_ && is_timing_; }

  /// No step may be in flight for these two. `stop` does nothing unless steps are being timed.
  void start();
  void stop(int64_t step_reached);

  /// Null unless steps are being timed.
  Timeline* timeline() { return is_timing_ ? &*timeline_ : nullptr; }

  /// Writes the trace and prints the table, if `stop` has left any to report.
  void report(const std::filesystem::path& trace_file);

 private:
  Engine& engine_;
  int64_t first_;
  int64_t last_;
  std::optional<Timeline> timeline_;
  bool is_timing_ = false;
};

/// Writes all ranks' timelines as one file in Chrome's trace format. All ranks call it together, and the
/// first writes. If it cannot, it throws an `io` error once the others are free to go on.
void write_trace(const std::filesystem::path& file, const Timeline& timeline, const World& world);

}  // namespace lockstep
