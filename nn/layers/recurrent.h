#pragma once

#include <limits>
#include <memory>

#include <lockstep/nn/module.h>

// Layers that mix tokens through a state of fixed size, in place of attention. Each takes and gives
// [batch, length, width], and names its weights as transformers does. The state starts anew with each sample
// and each isolated document, and carries over from token to token in generation. A tensor group shares the
// heads.
namespace lockstep {

struct RecurrentOptions {
  static constexpr int kLargestHead = 512;
  static constexpr int kLongestConvolution = 4;

  int heads = 0;
  int key_heads = 0;  ///< Equal groups of heads share their queries and keys: Mamba's C and B.
  int key_dim = 0;    ///< Mamba's state size.
  int value_dim = 0;
  int convolution = 4;  ///< The tokens that it sees.
  double norm_epsilon = 1e-6;
  Init init = Init::normal(0.02);
};

/// As in Qwen3.5.
class GatedDeltaNet final : public Module {
 public:
  GatedDeltaNet(const Scope& scope, int64_t width, const RecurrentOptions& options);

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

class Mamba2Mixer final : public Module {
 public:
  struct Options : RecurrentOptions {
    bool bias = false;  ///< Of the projections.
    bool convolution_bias = true;
    double output_init_scale = 1;
    /// A fresh head's time step is drawn between the first two, evenly in its logarithm, but is at least the
    /// third.
    double least_fresh_step = 0.001, most_fresh_step = 0.1, fresh_step_floor = 1e-4;
    /// Every time step is kept between these.
    double least_step = 0, most_step = std::numeric_limits<double>::infinity();
  };

  Mamba2Mixer(const Scope& scope, int64_t width, const Options& options);

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
