#include <lockstep/core/runtime/pace.h>

namespace lockstep {

PaceMeter::PaceMeter(const Program& program, Device& device)
    : device_(device), start_(device.create_timed_event()), stop_(device.create_timed_event()) {
  for (const Section& section : program.sections) {
    if (section.pace_factor > 0) stretches_.push_back(longest_in(section));
  }
}

PaceMeter::Stretch PaceMeter::longest_in(const Section& section) {
  Stretch longest;
  const Instruction* first = nullptr;
  int kernels = 0;
  int most_kernels = 0;
  for (const Instruction& instruction : section.instructions) {
    if (instruction.stream != Stream::compute) continue;
    const bool may_be_skipped = instruction.least_targets > 0;
    if (instruction.kind == Instruction::Kind::wait || may_be_skipped) kernels = 0;
    if (instruction.kind != Instruction::Kind::run || may_be_skipped) continue;
    if (kernels++ == 0) first = &instruction;
    if (kernels > most_kernels) {
      most_kernels = kernels;
      longest = {first, &instruction, section.pace_factor};
    }
  }
  return longest;
}

void PaceMeter::before(const Instruction* first) {
  if (phase_ != Phase::idle) return;
  const auto stretch = std::ranges::find(stretches_, first, &Stretch::first);
  if (stretch == stretches_.end()) return;
  timed_ = *stretch;
  device_.record(start_, Stream::compute);
  phase_ = Phase::running;
}

void PaceMeter::after(const Instruction* last) {
  if (phase_ != Phase::running || last != timed_.last) return;
  device_.record(stop_, Stream::compute);
  phase_ = Phase::recorded;
}

std::optional<double> PaceMeter::take() {
  if (phase_ != Phase::recorded || !device_.reached(stop_)) return std::nullopt;
  phase_ = Phase::idle;
  return device_.seconds_between(start_, stop_) * timed_.factor;
}

}  // namespace lockstep
