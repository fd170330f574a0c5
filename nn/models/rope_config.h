#pragma once

#include <optional>
#include <vector>

#include <lockstep/lockstep.h>

namespace lockstep {

/// Rotary embedding settings: `rope_theta` and `rope_scaling` as transformers 4 writes them, or
/// `rope_parameters` as version 5 does.
class RopeConfig {
 public:
  /// Where a family's settings are, and their defaults.
  struct Family {
    double theta = 10000;
    int64_t positions = 0;  ///< `max_position_embeddings`
    /// The key in `rope_parameters`, if layers of different types have their own settings.
    const char* layer_type = nullptr;
    const char* theta_key = "rope_theta";  ///< Null if only `rope_parameters` can set it.
    bool takes_rope_scaling = true;
    /// Phi-3 has this key beside the others. It has only LongRoPE.
    std::optional<int64_t> original_positions;
    std::optional<double> rotated_share;  ///< The default, in a family that can rotate a part of a head.
    bool has_yarn_by_default = false;     ///< That of gpt-oss.
  };

  RopeConfig(const Settings& model, const Family& family);

  /// Sets the options' frequencies and their scale, for its heads.
  void apply(SelfAttention::Options& attention) const;

  /// See ModelTraits.
  std::optional<int64_t> short_length() const;

  /// What YaRN multiplies the scores of latent attention by, besides.
  double whole_head_scale() const { return whole_head_scale_; }

  // For formats that describe a rope by its settings, and not by its frequencies.
  enum class Scaling { none, linear, llama3, yarn, longrope };
  Scaling scaling() const { return scaling_; }
  double theta() const { return theta_; }
  double factor() const { return factor_; }
  int64_t original_positions() const { return static_cast<int64_t>(original_positions_); }
  /// Whether YaRN's `beta_slow`, `beta_fast` and `truncate` have their defaults.
  bool has_usual_blend() const { return few_turns_ == 1 && many_turns_ == 32 && blends_whole_pairs_; }
  double yarn_magnitude(double weight) const;

 private:
  void read_theta(const Settings& model, const Family& family, const std::vector<Settings>& sections);
  void read_scaling(const Settings& scaling, const Family& family);
  void read_yarn(const Settings& scaling, const Family& family);
  void read_longrope(const Settings& scaling);
  void read_rotated_share(const Settings& settings, const Family& family);

  /// How much of a pair's frequency stays as it is, and is not divided by the factor.
  double kept_share(int pair, int rotated, float frequency) const;

  Settings model_;
  double theta_;
  std::optional<double> rotated_share_;
  Scaling scaling_ = Scaling::none;
  double factor_ = 1;
  double scale_ = 1;
  double whole_head_scale_ = 1;
  double original_positions_ = 0;
  // A pair that turns fewer times than the first within the original context is slowed, one that turns more
  // often than the second is kept, and those between are blended.
  double few_turns_ = 0;
  double many_turns_ = 0;
  bool blends_whole_pairs_ = true;
  std::vector<double> short_factors_, long_factors_;
};

}  // namespace lockstep
