#include <cmath>
#include <fstream>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/activity.h>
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
  for (const auto& [name, value] : metrics.side_terms) line["model/" + name] = value;
  if (!metrics.loss_by_source.empty()) line["loss_by_source"] = metrics.loss_by_source;
  if (metrics.loss_scale) line["loss_scale"] = *metrics.loss_scale;
  if (metrics.checkpoint_stall) line["checkpoint_stall_s"] = *metrics.checkpoint_stall;
  if (metrics.skipped) line["skipped"] = true;
  if (metrics.is_spike) line["spike"] = true;
  if (metrics.resumed) line["resumed"] = true;
  return line.dump();
}

std::string to_json(const Evaluation& evaluation, std::optional<int64_t> step) {
  nlohmann::ordered_json line;
  if (step) line["step"] = *step;
  line["eval_loss"] = evaluation.loss;
  if (evaluation.has_perplexity) line["eval_perplexity"] = std::exp(evaluation.loss);
  if (evaluation.accuracy) line["eval_accuracy"] = *evaluation.accuracy;
  for (const auto& [name, value] : evaluation.side_terms) line["eval_model/" + name] = value;
  if (!evaluation.loss_by_source.empty()) line["eval_loss_by_source"] = evaluation.loss_by_source;
  line["eval_samples"] = evaluation.samples;
  return line.dump();
}

std::optional<MetricsLine> MetricsLine::parse(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("step") || !json["step"].is_number_integer()) return std::nullopt;
  MetricsLine line{json["step"].get<int64_t>()};
  for (const auto& item : json.items()) {
    const nlohmann::json& value = item.value();
    for (auto part = value.begin(); value.is_object() && part != value.end(); ++part)
      line.values.emplace_back(item.key() + "/" + part.key(), part->is_number() ? part->get<double>() : NAN);
    if (value.is_null()) line.values.emplace_back(item.key(), NAN);
    if (value.is_boolean()) line.values.emplace_back(item.key(), value.get<bool>());
    if (value.is_number() && item.key() != "step") line.values.emplace_back(item.key(), value.get<double>());
  }
  return line;
}

std::optional<double> MetricsLine::find(std::string_view key) const {
  for (const auto& [name, value] : values) {
    if (name == key) return value;
  }
  return std::nullopt;
}

int64_t read_metrics(const std::filesystem::path& file,
                     const std::function<bool(const MetricsLine&, int64_t)>& visit) {
  std::ifstream lines(file);
  int64_t end = 0;
  int64_t damaged = 0;
  for (std::string text; std::getline(lines, text) && !lines.eof();) {
    activity::beat();
    end += std::ssize(text) + 1;
    const std::optional<MetricsLine> line = MetricsLine::parse(text);
    if (line && !visit(*line, end)) break;
    damaged += line ? 0 : 1;
  }
  return damaged;
}

}  // namespace lockstep
