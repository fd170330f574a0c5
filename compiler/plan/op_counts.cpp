#include <lockstep/compiler/plan/op_counts.h>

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

OpCounts OpCounts::of(const Program& program, const Routine& routine) {
  OpCounts op_counts;
  for (const auto& [instruction, runs] : count_runs(program, routine)) {
    const Cost cost = Cost::of(*instruction).times(runs);
    op_counts.total += cost;
    op_counts.by_op[op_and_phase(*instruction)] += cost;
  }
  return op_counts;
}

}  // namespace lockstep
