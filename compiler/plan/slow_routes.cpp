#include <lockstep/compiler/plan/op_counts.h>
#include <lockstep/compiler/plan/slow_routes.h>
#include <lockstep/kernels/cuda/attention/route.h>

namespace lockstep {
namespace {

// Why its products are slow, and the rate that they could have. The reason is empty if they are not.
std::pair<std::string, double> slowness_of(const Instruction& kernel, const Experiment& experiment,
                                           const Hardware& hardware) {
  const DType precision = experiment.config.precision;
  if (hardware.target.kind == DeviceKind::cpu) {
    if (hardware.flops_in(precision) >= hardware.fp32_flops) return {};
    return {fmt::format("this CPU has no {} arithmetic, so a run that begins in fp32 is faster",
                        name_of(precision)),
            hardware.fp32_flops};
  }
  if (precision == DType::f32) {
    if (automatic_precision(DeviceKind::cuda, experiment.config.model) == DType::f32) return {};
    return {"fp32 uses no tensor cores, and bf16 would", hardware.half_flops};
  }
  const auto attention =
      cuda::attention_route(*kernel.op, kernel.signature, hardware.target.compute_capability);
  if (!attention || attention->route != cuda::AttentionRoute::tiled) return {};
  return {fmt::format("attention uses no tensor cores, since {}", attention->reason), hardware.flash_flops};
}

}  // namespace

std::vector<SlowRoute> slow_routes_of(const RankProgram& program, const Experiment& experiment,
                                      const Hardware& hardware) {
  std::map<std::string, double> lost;
  double seconds = 0;
  for (const auto& [instruction, runs] :
       count_runs(program.program(), program.routines().front()->pass_calls())) {
    const Cost cost = Cost::of(*instruction);
    const double own = cost.kernels * hardware.kernel_seconds(*instruction, cost);
    seconds += runs * own;
    if (cost.flops == 0) continue;
    if (const auto [reason, rate] = slowness_of(*instruction, experiment, hardware); !reason.empty())
      lost[reason] +=
          runs * std::max(own - std::max(cost.flops / rate, cost.bytes_moved() / hardware.memory_rate), 0.0);
  }

  std::vector<SlowRoute> routes;
  const RowStatistics& rows = experiment.train_format ? experiment.train_rows : experiment.eval_rows;
  if (experiment.needs_padding && rows.real_share < 1) {
    routes.push_back({fmt::format("{:.0f}% of the tokens are padding, since {}", 100 * (1 - rows.real_share),
                                  *experiment.needs_padding),
                      seconds * (1 - rows.real_share)});
  }
  for (const auto& [reason, lost_seconds] : lost) routes.push_back({reason, lost_seconds});
  return routes;
}

}  // namespace lockstep
