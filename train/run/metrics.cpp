#include <cmath>

#include <nlohmann/json.hpp>

#include <lockstep/train/run/metrics.h>

namespace lockstep {

std::string to_json(const StepMetrics& metrics) {
  nlohmann::ordered_json line{{"step", metrics.step},
                              {"loss", metrics.loss},
                              {"grad_norm", metrics.gradient_norm},
                              {"lr", metrics.learning_rate},
                              {"step_s", metrics.seconds},
                              {metrics.unit() + "_per_s", metrics.speed()}};
  if (metrics.tokens > 0) {
    line["tokens"] = metrics.tokens;
    line["computed_tokens"] = metrics.computed_tokens;
  }
  line["flops_per_s"] = metrics.flops / metrics.seconds;
  if (metrics.peak_flops) line["mfu"] = metrics.flops / metrics.seconds / *metrics.peak_flops;
  line["memory_bytes"] = metrics.usage.memory_bytes;
  line["data_wait_s"] = metrics.usage.data_wait;
  line["skipped_steps"] = metrics.skipped_steps;
  line["time"] = metrics.time;
  if (metrics.loss_scale) line["loss_scale"] = *metrics.loss_scale;
  if (metrics.checkpoint_stall) line["checkpoint_stall_s"] = *metrics.checkpoint_stall;
  if (metrics.skipped) line["skipped"] = true;
  if (metrics.resumed) line["resumed"] = true;
  return line.dump();
}

std::string to_json(const Evaluation& evaluation, std::optional<int64_t> step) {
  nlohmann::ordered_json line;
  if (step) line["step"] = *step;
  line["eval_loss"] = evaluation.loss;
  if (evaluation.has_perplexity) line["eval_perplexity"] = std::exp(evaluation.loss);
  if (evaluation.accuracy) line["eval_accuracy"] = *evaluation.accuracy;
  line["eval_samples"] = evaluation.samples;
  return line.dump();
}

}  // namespace lockstep
