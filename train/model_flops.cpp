#include <lockstep/kernels/attention.h>
#include <lockstep/train/model_flops.h>
#include <lockstep/train/plan/cost.h>

namespace lockstep {
namespace {

double needed_flops(const Section& section) {
  double flops = 0;
  for (const Instruction& instruction : section.instructions) {
    if (instruction.origin.recomputed) continue;
    // One of its five products makes the scores again.
    const bool repeats = dynamic_cast<const AttentionBackward*>(instruction.op.get()) != nullptr;
    flops += Cost::of(instruction).flops * (repeats ? 0.8 : 1);
  }
  return flops;
}

}  // namespace

ModelFlops::ModelFlops(const Replica& replica) {
  struct Part {
    double per_row = 0;
    std::optional<double> peak;
  };
  const BatchRoutine& step = *replica.program.step();
  Part own{.peak = replica.executor.device().peak_flops(replica.experiment.config.precision)};
  // Every pass does the same, whether or not padding fills it up.
  for (const Call& call : step.calls) {
    if (call.micro_batch == 0) own.per_row += needed_flops(replica.program.program().sections[call.section]);
  }
  own.per_row /= static_cast<double>(step.split.micro_rows);

  peak = 0;
  for (const Part& part : replica.world.all_gather_values(own)) {
    per_sample += part.per_row / replica.program.mesh().data.size();
    peak = peak && part.peak ? std::optional(*peak + *part.peak) : std::nullopt;
  }
}

}  // namespace lockstep
