#pragma once

#include <optional>
#include <vector>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Times, on the device, the longest stretch of a program that waits for no other rank. Whole steps take the
/// same time on all ranks, so this is what shows a slow one. It never holds up the host.
class PaceMeter {
 public:
  /// It times the sections that have a `pace_factor`.
  PaceMeter(const Program& program, Device& device);

  /// The executor calls these around each instruction or captured run of instructions.
  void before(const Instruction* first);
  void after(const Instruction* last);

  /// The seconds of one run that has ended. The next run after this call is timed.
  std::optional<double> take();

 private:
  enum class Phase { idle, running, recorded };

  struct Stretch {
    const Instruction* first = nullptr;
    const Instruction* last = nullptr;
    double factor = 0;
  };

  static Stretch longest_in(const Section& section);

  Device& device_;
  std::vector<Stretch> stretches_;
  Stretch timed_;
  Event start_;
  Event stop_;
  Phase phase_ = Phase::idle;
};

}  // namespace lockstep
