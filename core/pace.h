#pragma once

#include <optional>

#include <lockstep/core/program.h>

namespace lockstep {

/// Times, on the device, the longest stretch of a program that waits for no other rank. Whole steps take the
/// same time on all ranks, so this is what shows a slow one. It never holds up the host.
class PaceMeter {
 public:
  PaceMeter(const Section& section, Device& device);

  /// The executor calls these around each instruction or captured run of instructions.
  void before(const Instruction* first);
  void after(const Instruction* last);

  /// The seconds of one run that has ended. The next run after this call is timed.
  std::optional<double> take();

 private:
  enum class Phase { idle, running, recorded };

  Device& device_;
  const Instruction* first_ = nullptr;
  const Instruction* last_ = nullptr;
  Event start_;
  Event stop_;
  Phase phase_ = Phase::idle;
};

}  // namespace lockstep
