#include <lockstep/train/plan/census.h>

namespace lockstep {

Census Census::of(const Program& program, const Routine& routine) {
  std::map<int, double> runs_of_section;
  for (const Call& call : routine) ++runs_of_section[call.section];
  Census census;
  for (const auto& [section, runs] : runs_of_section) {
    for (const Instruction& instruction : program.sections[section].instructions) {
      if (instruction.kind != Instruction::Kind::run) continue;
      const Cost cost = Cost::of(instruction).times(runs);
      census.total += cost;
      census.by_op[op_and_phase(instruction)] += cost;
    }
  }
  return census;
}

}  // namespace lockstep
