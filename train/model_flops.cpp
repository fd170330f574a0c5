#include <lockstep/compiler/plan/op_counts.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/train/model_flops.h>

namespace lockstep {
namespace {

double needed_flops(const Program& program, std::span<const Call> calls) {
  double flops = 0;
  for (const auto& [instruction, runs] : count_runs(program, calls)) {
    if (instruction->origin.recomputed) continue;
    // One of its five products makes the scores again.
    const bool repeats = dynamic_cast<const AttentionBackward*>(instruction->op.get()) != nullptr;
    flops += runs * Cost::of(*instruction).flops * (repeats ? 0.8 : 1);
  }
  return flops;
}

}  // namespace

ModelFlops::ModelFlops(const Engine& engine) {
  struct Part {
    double each = 0;
    std::optional<double> peak;
  };
  const BatchRoutine& step = *engine.program.step();
  Part own{.peak = engine.executor.device().peak_flops(engine.experiment.config.precision)};
  int64_t amount = 0;  // padding included, which takes as much work
  for (const Pass& pass : step.typical.passes) amount += step.split.sizes()[pass.size].amount();
  own.each = needed_flops(engine.program.program(), step.pass_calls()) / static_cast<double>(amount);

  peak = 0;
  for (const Part& part : engine.world.all_gather_values(own)) {
    each += part.each / engine.program.mesh().data.size();
    peak = peak && part.peak ? std::optional(*peak + *part.peak) : std::nullopt;
  }
}

}  // namespace lockstep
