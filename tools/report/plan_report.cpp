#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/settings/units.h>
#include <lockstep/tools/report/plan_report.h>
#include <lockstep/train/run/metrics.h>

namespace lockstep {
namespace {

constexpr size_t kLayoutsShown = 5;

StepMetrics estimated_step(const JobPlan& plan, const Experiment& experiment) {
  return {.seconds = plan.estimate.step_seconds,
          .samples = experiment.samples_in_a_step(),
          .tokens = plan.typical.tokens};
}

std::string format_bytes(double bytes) {
  return format_size(static_cast<size_t>(bytes));
}

std::string describe_unopened(const SampleFormat& format) {
  return "not opened, samples of " + (tokens_in(format) > 0 ? fmt::format("{} tokens", tokens_in(format))
                                                            : to_string(format.inputs.shape));
}

std::string describe_job(const JobPlan& plan, const Experiment& experiment) {
  std::string text = fmt::format("Model: {}\nData:  {}; batches of {}, as {} on a rank\nRanks: {} as {}\n",
                                 experiment.description(),
                                 experiment.train_data ? experiment.train_data->description()
                                                       : describe_unopened(*experiment.train_format),
                                 experiment.samples_in_a_step(), plan.split->description(), plan.layout.ranks,
                                 plan.layout.description());
  if (plan.real_share() < 1)
    text += fmt::format("       {:.1f}% of a step's work is on padding\n", 100 * (1 - plan.real_share()));
  if (plan.blocks_by_chunk.size() > 1)
    text += fmt::format("       layers in each chunk: {}\n", fmt::join(plan.blocks_by_chunk, " "));
  return text + "       checked: no race, no mismatched collective, no deadlock\n";
}

std::string describe_memory(const JobPlan& plan, const Cluster& cluster) {
  std::string text = fmt::format("\nMemory of the fullest rank, {}\n", plan.fullest_rank);
  for (const auto& [name, bytes] : plan.memory.parts())
    text += fmt::format("  {:<12}{:>12}\n", name, format_size(bytes));
  text += fmt::format("  {:<12}{:>12} of {}: it {}\n", "peak", format_size(plan.memory.peak()),
                      format_size(cluster.hardware.memory_bytes), plan.fits ? "fits" : "does not fit");
  if (plan.memory.is_on_gpu && plan.memory.snapshot > 0)
    text += fmt::format("  and {} of its host's, for checkpoints\n", format_size(plan.memory.snapshot));
  if (plan.memory.is_on_gpu && plan.memory.offloaded > 0)
    text +=
        fmt::format("  and {} of its host's, for what is offloaded\n", format_size(plan.memory.offloaded));
  return text;
}

std::string describe_traffic(const Traffic& sent) {
  std::string text;
  for (size_t kind = 0; kind < sent.size(); ++kind) {
    if (sent[kind] > 0)
      text += fmt::format("  {:<12}{:>12}\n", Traffic::kNames[kind], format_bytes(sent[kind]));
  }
  return text.empty() ? "" : "\nSent by a rank in a step, at most\n" + text;
}

std::string describe_counts(const Cost& step) {
  return fmt::format(
      "\nA step on that rank\n  {:<12}{:>12.0f}, of which one may be several CUDA launches\n  "
      "{:<12}{:>12.0f}\n"
      "  {:<12}{:>12}\n  {:<12}{:>12}\n  {:<12}{:>12}\n  {:<12}{:>12}\n",
      "kernels", step.kernels, "collectives", step.collectives, "read", format_bytes(step.bytes_read),
      "written", format_bytes(step.bytes_written), "exchanged", format_bytes(step.bytes_exchanged),
      "products", format_quantity(step.flops, "FLOP"));
}

std::string describe_ops(const OpCounts& op_counts) {
  constexpr std::string_view kLine = "  {:<32}{:>8}{:>12}{:>12}{:>12}{:>14}\n";
  std::vector<std::pair<std::string, Cost>> ops(op_counts.by_op.begin(), op_counts.by_op.end());
  std::ranges::stable_sort(ops, std::greater(), [](const auto& op) { return op.second.bytes_moved(); });
  std::string text = "\n" + fmt::format(kLine, "op", "calls", "read", "written", "exchanged", "products");
  for (const auto& [name, cost] : ops) {
    text += fmt::format(kLine, name, std::llround(cost.kernels + cost.collectives),
                        format_bytes(cost.bytes_read), format_bytes(cost.bytes_written),
                        format_bytes(cost.bytes_exchanged), format_quantity(cost.flops, "FLOP"));
  }
  return text;
}

nlohmann::ordered_json cost_as_json(const Cost& cost) {
  return {{"kernels", std::llround(cost.kernels)},
          {"collectives", std::llround(cost.collectives)},
          {"bytes_read", std::llround(cost.bytes_read)},
          {"bytes_written", std::llround(cost.bytes_written)},
          {"bytes_exchanged", std::llround(cost.bytes_exchanged)},
          {"flops", cost.flops}};
}

std::string describe_estimate(const JobPlan& plan, const Experiment& experiment, const Cluster& cluster) {
  std::string text =
      fmt::format("\nAn estimate, not a measurement, for {}\n  step time {:.3g} s, {:.0f} {}/s\n",
                  cluster.hardware.description(experiment.config.trains_in_fp8 ? DType::e4m3
                                                                               : experiment.config.precision),
                  plan.estimate.step_seconds, estimated_step(plan, experiment).speed(),
                  estimated_step(plan, experiment).unit());
  if (plan.layout.parallel.pipeline > 1)
    text += fmt::format("  pipeline bubble {:.1f}%\n", 100 * plan.estimate.bubble);
  if (const double waiting = 1 - plan.estimate.kernel_seconds / plan.estimate.step_seconds; waiting > 0.001)
    text += fmt::format("  kernels wait for {:.1f}% of it\n", 100 * waiting);
  if (experiment.config.tuning.lora)
    text += fmt::format("  adapters {:.1f}% of it\n",
                        100 * plan.estimate.adapter_seconds / plan.estimate.step_seconds);
  for (const SlowRoute& route : plan.slow_routes)
    text += fmt::format("  slow route, which costs {:.3g} s: {}\n", route.lost_seconds, route.description);
  return text;
}

std::string describe_price_of_bitwise(const JobPlan& plan, std::optional<double> seconds_without) {
  if (!seconds_without) return "";
  return fmt::format("  train.bitwise costs {:+.1f}%: without it a step takes {:.3g} s\n",
                     100 * (plan.estimate.step_seconds / *seconds_without - 1), *seconds_without);
}

std::string describe_ranking(std::span<const JobPlan> ranking, const Experiment& experiment) {
  if (ranking.empty()) return "";
  std::string text = "\nThe fastest layouts that fit, by that estimate\n";
  for (const JobPlan& plan : ranking.first(std::min(ranking.size(), kLayoutsShown))) {
    text += fmt::format("  {:>8.3g} s {:>12}  {}\n", plan.estimate.step_seconds,
                        format_size(plan.memory.peak()), plan.layout.description());
  }
  return text + fmt::format("\nThe best, as overrides:\n{}\n",
                            fmt::join(ranking[0].layout.overrides(experiment.config.parallel), " "));
}

}  // namespace

std::string plan_as_text(const JobPlan& plan, const PlanAlternatives& alternatives,
                         const Experiment& experiment, const Cluster& cluster, bool by_op) {
  std::string text = describe_job(plan, experiment) + describe_memory(plan, cluster) +
                     describe_counts(plan.op_counts.total) + (by_op ? describe_ops(plan.op_counts) : "") +
                     describe_traffic(plan.estimate.sent) + describe_estimate(plan, experiment, cluster) +
                     describe_price_of_bitwise(plan, alternatives.step_seconds_without_bitwise) +
                     describe_ranking(alternatives.ranking, experiment);
  text.pop_back();
  return text;
}

std::string plan_as_json(const JobPlan& plan, const PlanAlternatives& alternatives,
                         const Experiment& experiment, const Cluster& cluster, bool by_op) {
  const Traffic& sent = plan.estimate.sent;
  const std::span<const JobPlan> ranking = alternatives.ranking;
  nlohmann::ordered_json result{
      {"fits", plan.fits},
      {"peak_bytes", plan.memory.peak()},
      {"available_bytes", cluster.hardware.memory_bytes},
      {"fullest_rank", plan.fullest_rank},
      {"memory_bytes", nlohmann::ordered_json::object()},
      {"snapshot_bytes", plan.memory.snapshot},
      {"offloaded_bytes", plan.memory.offloaded},
      {"parameters", count_elements(experiment.model.tensors)},
      {"micro_batch_size", plan.micro_batch()},
      {"micro_batches", plan.passes()},
      {"real_share", plan.real_share()},
      {"layers_by_chunk", plan.blocks_by_chunk},
      {"step", cost_as_json(plan.op_counts.total)},
      {"sent_bytes", nlohmann::ordered_json::object()},
      {"estimate",
       {{"hardware", cluster.hardware.name},
        {"step_s", plan.estimate.step_seconds},
        {estimated_step(plan, experiment).unit() + "_per_s", estimated_step(plan, experiment).speed()},
        {"kernel_s", plan.estimate.kernel_seconds},
        {"adapter_s", plan.estimate.adapter_seconds},
        {"pipeline_bubble", plan.estimate.bubble}}},
      {"precision", experiment.config.precision_name()},
      {"slow_routes", nlohmann::ordered_json::array()},
      {"overrides", (ranking.empty() ? plan : ranking[0]).layout.overrides(experiment.config.parallel)}};
  if (alternatives.step_seconds_without_bitwise)
    result["estimate"]["step_s_without_bitwise"] = *alternatives.step_seconds_without_bitwise;
  for (const auto& [name, bytes] : plan.memory.parts()) result["memory_bytes"][std::string(name)] = bytes;
  for (size_t kind = 0; kind < sent.size(); ++kind)
    result["sent_bytes"][Traffic::kNames[kind]] = std::llround(sent[kind]);
  for (const SlowRoute& route : plan.slow_routes)
    result["slow_routes"].push_back({{"description", route.description}, {"cost_s", route.lost_seconds}});
  if (by_op) {
    for (const auto& [name, cost] : plan.op_counts.by_op) result["ops"][name] = cost_as_json(cost);
  }
  return result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace lockstep
