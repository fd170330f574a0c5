#include <lockstep/core/pace.h>

namespace lockstep {

PaceMeter::PaceMeter(const Section& section, Device& device)
    : device_(device), start_(device.create_timed_event()), stop_(device.create_timed_event()) {
  const Instruction* first = nullptr;
  int kernels = 0;
  int most_kernels = 0;
  for (const Instruction& instruction : section.instructions) {
    if (instruction.stream != Stream::compute) continue;
    if (instruction.kind == Instruction::Kind::wait) kernels = 0;
    if (instruction.kind != Instruction::Kind::run) continue;
    if (kernels++ == 0) first = &instruction;
    if (kernels > most_kernels) {
      most_kernels = kernels;
      first_ = first;
      last_ = &instruction;
    }
  }
}

void PaceMeter::before(const Instruction* first) {
  if (phase_ != Phase::idle || first != first_) return;
  device_.record(start_, Stream::compute);
  phase_ = Phase::running;
}

void PaceMeter::after(const Instruction* last) {
  if (phase_ != Phase::running || last != last_) return;
  device_.record(stop_, Stream::compute);
  phase_ = Phase::recorded;
}

std::optional<double> PaceMeter::take() {
  if (phase_ != Phase::recorded || !device_.reached(stop_)) return std::nullopt;
  phase_ = Phase::idle;
  return device_.seconds_between(start_, stop_);
}

}  // namespace lockstep
