#include "rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/format.h>

namespace lockstep {

RopeConfig::RopeConfig(const Settings& model, const Family& family) : model_(model), theta_(family.theta) {
  model.accept({about("rope_scaling",
                      "As in transformers, with the `rope_type` default, linear, llama3, yarn or longrope"),
                about("rope_parameters", "Its name in transformers 5, where it also holds `rope_theta`")});
  std::vector<Settings> sections;
  if (model.has("rope_parameters")) {
    const Settings all = model.section("rope_parameters");
    if (family.layer_type != nullptr) all.accept({"full_attention", "sliding_attention"});
    if (family.layer_type == nullptr) {
      sections.push_back(all);
    } else if (all.has(family.layer_type)) {
      sections.push_back(all.section(family.layer_type));
    }
  }
  if (family.takes_rope_scaling && model.has("rope_scaling"))
    sections.push_back(model.section("rope_scaling"));
  read_theta(model, family, sections);
  read_rotated_share(model, family);
  if (!sections.empty())
    read_scaling(sections.back(), family);  // as in transformers 5, the older spelling wins
  if (!rotated_share_) rotated_share_ = family.rotated_share;
  if (std::min(rotated_share_.value_or(1), family.rotated_share.value_or(1)) < 1)
    model.record<double>("partial_rotary_factor", *rotated_share_);
  if (!family.has_yarn_by_default || scaling_ != Scaling::none) return;
  // An export says nothing of a rope that is not scaled, and transformers would then scale it.
  if (!sections.empty())
    model.refuse(model.has("rope_scaling") ? "rope_scaling" : "rope_parameters",
                 "it needs a rope_type that scales. For no effect, give yarn the factor 1");
  scaling_ = Scaling::yarn;
  factor_ = 32;
  original_positions_ = 4096;
  few_turns_ = 1;
  many_turns_ = 32;
  blends_whole_pairs_ = false;
  scale_ = yarn_magnitude(1);
}

double RopeConfig::yarn_magnitude(double weight) const {
  return 0.1 * weight * std::log(factor_) + 1;
}

void RopeConfig::read_theta(const Settings& model, const Family& family,
                            const std::vector<Settings>& sections) {
  std::optional<double> theta;
  if (family.theta_key != nullptr) {
    const std::string meaning = fmt::format(
        "The base of the rotary positions' wavelengths{}",
        family.layer_type == nullptr ? "" : fmt::format(", in layers with `{}`", family.layer_type));
    theta = model.find<double>(about(family.theta_key, meaning, fmt::format("{}", theta_)), above(0));
  }
  for (const Settings& section : sections) {
    const std::optional<double> nested = section.find<double>("rope_theta", above(0));
    if (nested && theta && *nested != *theta) {
      section.refuse("rope_theta", fmt::format("{} is also given as {}. Set one of them to null",
                                               family.theta_key, *theta));
    }
    if (nested) theta = nested;
  }
  theta_ = theta.value_or(theta_);
  if (family.theta_key != nullptr) model.record<double>(family.theta_key, theta_);
}

// transformers' other families would rotate the whole head of such an export.
void RopeConfig::read_rotated_share(const Settings& settings, const Family& family) {
  const std::optional<double> share =
      family.rotated_share
          ? settings.find<double>(about("partial_rotary_factor", "The share of a head that is rotated",
                                        fmt::format("{}", *family.rotated_share)),
                                  above(0).at_most(1))
          : settings.find<double>("partial_rotary_factor", at_least(1).at_most(1));
  if (!share) return;
  if (rotated_share_ && *rotated_share_ != *share) {
    settings.refuse("partial_rotary_factor",
                    fmt::format("model.partial_rotary_factor is also given as {}. Set one of them to null",
                                *rotated_share_));
  }
  rotated_share_ = share;
}

void RopeConfig::read_scaling(const Settings& scaling, const Family& family) {
  using enum Scaling;
  if (scaling.has("factor") && !scaling.has({"rope_type", "type"}))
    scaling.refuse_missing("rope_type", "A factor needs the type linear, llama3, yarn or longrope.");
  const Key type{"rope_type", "type"};
  scaling_ =
      family.original_positions
          ? scaling.choice<Scaling>(
                type, {{"default", none}, {"longrope", longrope}, {"su", longrope}, {"yarn", longrope}}, none)
          : scaling.choice<Scaling>(type,
                                    {{"default", none},
                                     {"linear", linear},
                                     {"llama3", llama3},
                                     {"yarn", yarn},
                                     {"longrope", longrope}},
                                    none);
  read_rotated_share(scaling, family);
  scaling.accept({"mrope_section", "mrope_interleaved"});  // all sections of a text have the same position
  if (scaling_ == none) {
    if (family.original_positions) scaling.accept({"original_max_position_embeddings"});
    return;
  }
  if (scaling_ != linear) {
    const std::optional<int64_t> own =
        scaling_ == llama3 ? scaling.require<int64_t>("original_max_position_embeddings", at_least(1))
                           : scaling.find<int64_t>("original_max_position_embeddings", at_least(2));
    original_positions_ =
        static_cast<double>(family.original_positions.value_or(own.value_or(family.positions)));
  }
  factor_ = scaling_ == longrope ? scaling.find<double>("factor", above(0))
                                       .value_or(static_cast<double>(family.positions) / original_positions_)
                                 : scaling.require<double>("factor", at_least(1));
  if (scaling_ == llama3) {
    few_turns_ = scaling.require<double>("low_freq_factor", above(0));
    many_turns_ = scaling.require<double>("high_freq_factor", above(few_turns_));
  }
  if (scaling_ == yarn) read_yarn(scaling, family);
  if (scaling_ == longrope) read_longrope(scaling);
}

void RopeConfig::read_yarn(const Settings& scaling, const Family& family) {
  few_turns_ = scaling.find<double>("beta_slow", above(0)).value_or(1);
  many_turns_ = scaling.find<double>("beta_fast", at_least(few_turns_)).value_or(32);
  if (family.layer_type == nullptr) blends_whole_pairs_ = scaling.find<bool>("truncate").value_or(true);
  const double rotated = scaling.find<double>("mscale", at_least(0)).value_or(0);
  const double all = scaling.find<double>("mscale_all_dim", at_least(0)).value_or(0);
  scale_ = scaling.find<double>("attention_factor", above(0))
               .value_or(rotated > 0 && all > 0 ? yarn_magnitude(rotated) / yarn_magnitude(all)
                                                : yarn_magnitude(1));
  whole_head_scale_ = yarn_magnitude(all) * yarn_magnitude(all);
}

void RopeConfig::read_longrope(const Settings& scaling) {
  short_factors_ = scaling.require<std::vector<double>>("short_factor", above(0));
  long_factors_ = scaling.require<std::vector<double>>("long_factor", above(0));
  scale_ = scaling.find<double>("attention_factor", above(0))
               .value_or(factor_ > 1 ? std::sqrt(1 + std::log(factor_) / std::log(original_positions_)) : 1);
}

std::optional<int64_t> RopeConfig::short_length() const {
  return scaling_ == Scaling::longrope ? std::optional(static_cast<int64_t>(original_positions_))
                                       : std::nullopt;
}

double RopeConfig::kept_share(int pair, int rotated, float frequency) const {
  const double circle = 2 * std::numbers::pi;
  if (scaling_ == Scaling::llama3) {
    const double turns = original_positions_ * frequency / circle;
    return std::clamp((turns - few_turns_) / (many_turns_ - few_turns_), 0.0, 1.0);
  }
  if (scaling_ != Scaling::yarn) return 0;
  // YaRN blends by the pair's index, and not by its turns.
  const auto pair_with = [&](double turns) {
    return rotated * std::log(original_positions_ / (turns * circle)) / (2 * std::log(theta_));
  };
  const double first =
      std::max(blends_whole_pairs_ ? std::floor(pair_with(many_turns_)) : pair_with(many_turns_), 0.0);
  const double last =
      std::min(blends_whole_pairs_ ? std::ceil(pair_with(few_turns_)) : pair_with(few_turns_), rotated - 1.0);
  return 1 - std::clamp((pair - first) / (last == first ? 0.001 : last - first), 0.0, 1.0);
}

void RopeConfig::apply(SelfAttention::Options& attention) const {
  const int rotated = static_cast<int>(attention.layout.head_dim * rotated_share_.value_or(1));
  if (rotated == 0 || rotated % 2 != 0)
    model_.refuse("partial_rotary_factor",
                  fmt::format("that rotates {} elements of a head, which is no number of pairs", rotated));
  if (scaling_ == Scaling::longrope &&
      (2 * std::ssize(short_factors_) != rotated || long_factors_.size() != short_factors_.size()))
    model_.refuse(model_.has("rope_scaling") ? "rope_scaling" : "rope_parameters",
                  fmt::format("short_factor and long_factor must have a number for each of a head's {} pairs",
                              rotated / 2));
  attention.rotary_dim = rotated;
  attention.rope_scale = scale_;
  attention.rope_frequencies.clear();
  attention.long_rope_frequencies.clear();
  for (int pair = 0; 2 * pair < rotated; ++pair) {
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(rotated);
    const float frequency = 1 / std::pow(static_cast<float>(theta_), exponent);
    const double kept = kept_share(pair, rotated, frequency);
    const double factor = short_factors_.empty() ? factor_ : short_factors_[pair];
    attention.rope_frequencies.push_back(static_cast<float>(frequency * (kept + (1 - kept) / factor)));
    if (!long_factors_.empty())
      attention.long_rope_frequencies.push_back(static_cast<float>(frequency / long_factors_[pair]));
  }
}

}  // namespace lockstep
