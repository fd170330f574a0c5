#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// The most that any rank had, as it fetched a step's batch.
struct Usage {
  double data_wait = 0;  ///< Seconds.
  size_t memory_bytes = 0;
};

struct StepMetrics {
  /// What speed is measured in, and how many of those the step had.
  std::string unit() const { return tokens > 0 ? "tokens" : "samples"; }
  double amount() const { return static_cast<double>(tokens > 0 ? tokens : samples); }
  double speed() const { return amount() / seconds; }

  int64_t step = 0;
  float loss = 0;
  float gradient_norm = 0;
  double learning_rate = 0;
  double seconds = 0;  ///< Since the end of the step before.
  int64_t samples = 0;
  int64_t tokens = 0;           ///< Without padding. 0 if the samples are not made of tokens.
  int64_t computed_tokens = 0;  ///< With it.
  bool skipped = false;
  bool is_spike = false;
  int64_t skipped_steps = 0;  ///< In the whole run.
  bool resumed = false;       ///< Whether it is the first after a restart.
  double time = 0;            ///< Of its end, since 1970.
  double flops = 0;           ///< See ModelFlops.
  std::optional<double> peak_flops;
  Usage usage;
  std::optional<double> checkpoint_stall;        ///< The seconds of it that went on starting a checkpoint.
  std::optional<float> loss_scale;               ///< The one that this step ran with, in FP16.
  std::map<std::string, double> side_terms;      ///< See Scope::add_loss.
  std::map<std::string, double> loss_by_source;  ///< Of those that had a target.
};

struct Evaluation {
  double loss = 0;  ///< The mean over all targets; NaN if there is none.
  int64_t samples = 0;
  std::optional<double> accuracy;  ///< The share of the targets that are the likeliest class or token.
  bool has_perplexity = false;
  std::map<std::string, double> side_terms;
  std::map<std::string, double> loss_by_source;
};

/// One line of JSON each, without its line break. Numbers read back exactly; non-finite ones become null.
std::string to_json(const StepMetrics& metrics);
std::string to_json(const Evaluation& evaluation, std::optional<int64_t> step);

/// A line of metrics.jsonl.
struct MetricsLine {
  /// Nothing for text that is not one, as a crash can leave.
  static std::optional<MetricsLine> parse(std::string_view text);

  std::optional<double> find(std::string_view key) const;

  int64_t step = 0;
  /// A null is NaN, true is 1, and a part of a mapping is `key/part`.
  std::vector<std::pair<std::string, double>> values;
};

/// Shows `visit` each whole line in turn, with the file's size up to its end, until that returns false.
/// Returns how many it passed over as damaged.
int64_t read_metrics(const std::filesystem::path& file,
                     const std::function<bool(const MetricsLine&, int64_t end)>& visit);

}  // namespace lockstep
