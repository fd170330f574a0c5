#pragma once

#include <memory>
#include <optional>
#include <string>

#include <lockstep/nn/module.h>

namespace lockstep {

/// A router sends each token to some of many gated MLPs, and their results are summed with its weights. No
/// token is dropped. The ranks of `parallel.expert` and `parallel.tensor` each hold a share of the experts.
/// They can be quantized and given LoRA adapters.
///
/// Its tensors are named as in transformers: `gate.weight`, `experts.gate_up_proj` [experts, 2 · inner,
/// width] and `experts.down_proj` [experts, width, inner].
class MixtureOfExperts final : public Module {
 public:
  enum class Scoring { softmax, sigmoid };

  /// The gate of gpt-oss: g · sigmoid(sharpness · g) · (up + 1), with both cut off at the limit.
  struct ClampedGate {
    double sharpness = 1.702;
    double limit = 7;
  };

  struct Options {
    int experts = 0;
    int chosen = 0;  ///< For each token.
    int64_t inner_width = 0;
    Init init = Init::normal(0.02);

    Scoring scoring = Scoring::softmax;
    bool normalises = true;  ///< Whether the chosen experts' scores are scaled to the sum 1.
    double scale = 1;        ///< Multiplies them after that.
    /// The experts form equal groups, and are chosen from the `kept_groups` whose best two sum highest.
    int groups = 1;
    int kept_groups = 1;

    // Balancing counts the tokens that have a target, and so is for language models only.

    /// The weight of a side loss, `balance_loss`, which is 1 if each sample uses all experts alike.
    double balance_loss = 0;
    /// If present, an `e_score_correction_bias` is added to the scores for the choice alone. After each step
    /// it rises by this much for an expert that had less than the mean load, and falls for one that had more.
    std::optional<double> bias_rate;

    std::string router = "gate";
    bool bias = false;  ///< Whether the router and the experts' layers have one.
    /// In place of SwiGLU. Files then hold the experts' weights transposed, with gates and ups in turn.
    std::optional<ClampedGate> clamped_gate;
  };

  MixtureOfExperts(const Scope& scope, int64_t width, const Options& options);

 private:
  Tensor forward(Tensor x) const override;

  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

}  // namespace lockstep
