#pragma once

#include <vector>

#include <lockstep/lockstep.h>

namespace lockstep {

/// Rotary embedding settings: `rope_theta` and `rope_scaling` as transformers 4 writes them, or
/// `rope_parameters` as version 5 does.
class RopeConfig {
 public:
  explicit RopeConfig(const Settings& model);

  /// Radians a position, for each pair of a head's elements.
  std::vector<float> frequencies(int head_dim) const;

 private:
  enum class Scaling { none, linear, llama3 };

  void read_theta(const Settings& model);
  void read_scaling(const Settings& scaling);
  float scaled(float frequency) const;

  double theta_ = 10000;
  Scaling scaling_ = Scaling::none;
  double factor_ = 1;
  double low_frequency_factor_ = 0;
  double high_frequency_factor_ = 0;
  double original_positions_ = 0;
};

}  // namespace lockstep
