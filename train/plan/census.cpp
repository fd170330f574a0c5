#include <lockstep/train/plan/census.h>

namespace lockstep {

std::vector<std::pair<const Instruction*, double>> count_runs(const Program& program,
                                                              std::span<const Call> calls) {
  std::map<std::pair<int, int32_t>, double> runs_of_call;
  for (const Call& call : calls) ++runs_of_call[{call.section, call.targets}];
  std::vector<std::pair<const Instruction*, double>> counts;
  for (const auto& [key, runs] : runs_of_call) {
    const Call call{.section = key.first, .targets = key.second};
    for (const Instruction& instruction : program.sections[call.section].instructions) {
      if (instruction.kind == Instruction::Kind::run && call.runs(instruction))
        counts.emplace_back(&instruction, runs);
    }
  }
  return counts;
}

Census Census::of(const Program& program, const Routine& routine) {
  Census census;
  for (const auto& [instruction, runs] : count_runs(program, routine)) {
    const Cost cost = Cost::of(*instruction).times(runs);
    census.total += cost;
    census.by_op[op_and_phase(*instruction)] += cost;
  }
  return census;
}

}  // namespace lockstep
