#include "rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/format.h>

namespace lockstep {

RopeConfig::RopeConfig(const Settings& model) {
  read_theta(model);
  model.accept({about("rope_scaling", "As in transformers, with the `rope_type` default, linear or llama3"),
                about("rope_parameters", "Its name in transformers 5, where it also holds `rope_theta`")});
  // As in transformers 5, the older spelling wins.
  if (model.has("rope_scaling")) {
    read_scaling(model.section("rope_scaling"));
  } else if (model.has("rope_parameters")) {
    read_scaling(model.section("rope_parameters"));
  }
  model.find<double>("partial_rotary_factor", at_least(1).at_most(1));
}

void RopeConfig::read_theta(const Settings& model) {
  std::optional<double> theta = model.find<double>(
      about("rope_theta", "The base of the rotary positions' wavelengths", fmt::format("{}", theta_)),
      above(0));
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    if (!model.has(name)) continue;
    const Settings section = model.section(name);
    const std::optional<double> nested = section.find<double>("rope_theta", above(0));
    if (nested && theta && *nested != *theta) {
      section.refuse("rope_theta",
                     fmt::format("rope_theta is also given as {}. Set one of them to null", *theta));
    }
    if (nested) theta = nested;
  }
  theta_ = theta.value_or(theta_);
  model.record<double>("rope_theta", theta_);
}

void RopeConfig::read_scaling(const Settings& scaling) {
  if (scaling.has("factor") && !scaling.has({"rope_type", "type"})) {
    scaling.refuse_missing("rope_type", "A factor needs the type linear or llama3.");
  }
  scaling_ = scaling.choice<Scaling>(
      {"rope_type", "type"},
      {{"default", Scaling::none}, {"linear", Scaling::linear}, {"llama3", Scaling::llama3}}, Scaling::none);
  scaling.find<double>("partial_rotary_factor", at_least(1).at_most(1));
  if (scaling_ == Scaling::none) return;
  factor_ = scaling.require<double>("factor", at_least(1));
  if (scaling_ == Scaling::linear) return;
  low_frequency_factor_ = scaling.require<double>("low_freq_factor", above(0));
  high_frequency_factor_ = scaling.require<double>("high_freq_factor", above(low_frequency_factor_));
  original_positions_ =
      static_cast<double>(scaling.require<int64_t>("original_max_position_embeddings", at_least(1)));
}

// Llama 3 slows the pairs that turn few times within the original context, keeps those that turn often, and
// blends in between.
float RopeConfig::scaled(float frequency) const {
  double kept = 0;
  if (scaling_ == Scaling::llama3) {
    const double turns = original_positions_ * frequency / (2 * std::numbers::pi);
    kept = std::clamp((turns - low_frequency_factor_) / (high_frequency_factor_ - low_frequency_factor_), 0.0,
                      1.0);
  }
  return static_cast<float>(frequency * (kept + (1 - kept) / factor_));
}

std::vector<float> RopeConfig::frequencies(int head_dim) const {
  std::vector<float> result;
  for (int i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    result.push_back(scaled(1 / std::pow(static_cast<float>(theta_), exponent)));
  }
  return result;
}

}  // namespace lockstep
