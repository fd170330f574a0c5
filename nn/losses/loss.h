#pragma once

#include <functional>
#include <memory>
#include <string>

#include <lockstep/core/settings/settings.h>
#include <lockstep/nn/module.h>

namespace lockstep {

/// One rank's samples of one pass. Shapes are static, so the last rows can be padding. They hold zeros, on
/// which the model and the loss must stay finite, and Lockstep leaves them out of the loss. A row's result
/// must not depend on other rows, except through BatchNorm and AllSamples.
struct Batch {
  /// See Inputs. Numbers have the run's precision. For pairs, rows 2i and 2i + 1 are the texts of sample i.
  Tensor inputs;
  Tensor token_types;  ///< int32, like the inputs, for an encoder's texts: 0 if the data has none.
  Tensor targets;      ///< See Loss::Targets. An autoencoder's are its inputs, in FP32.
  Tensor present;      ///< FP32 [rows]: 1 for a sample and 0 for padding.
};

/// A step's loss is the sum of the global batch's values, divided by the sum of its weights.
struct Losses {
  Tensor values;   ///< [rows, ...]
  Tensor weights;  ///< Shaped like the values, and all 1 if absent. No gradient flows through them.
  /// For `eval_accuracy`, and optional: [rows, ...] with 1 for a right prediction, 0 for a wrong one, and -1
  /// where there is no target.
  Tensor correct;
};

class LanguageModel;
struct Distillation;

struct Loss {
  /// What is read from the files.
  enum class Targets {
    classes,  ///< int32 [rows], or [rows, length] for a language model. A negative one is to be ignored.
    values,   ///< FP32 [rows, outputs].
    pairs,    ///< None, but each sample is two texts that belong together.
  };

  /// What `compute` gets.
  enum class Takes {
    predictions,
    /// Of a LanguageModel's targets: [rows, length], with 0 where there is none. The head works in chunks,
    /// so the logits never exist whole. Values of that shape count only where there is a target.
    log_probabilities,
  };

  /// Calls `compute` on the predictions in FP32.
  Losses operator()(Tensor predictions, const Batch& batch) const;

  Targets targets = Targets::values;
  std::function<Losses(Tensor predictions, const Batch& batch)> compute;
  Takes takes = Takes::predictions;

  // No part of the API.
  enum class Range { any, probabilities, distribution };
  Range range = Range::any;             ///< Of its targets. A distribution's add up to 1.
  bool ignores_padding = false;         ///< A token without a target adds nothing to it or to its weight.
  bool is_plain_cross_entropy = false;  ///< An LmHead can compute it.
  bool takes_negatives = false;         ///< A pair can be followed by a third text.
  std::shared_ptr<const Distillation> distillation;  ///< For an LmHead to compute, in place of `compute`.
  /// The same for preferences. The targets' rows 2i and 2i + 1 are the chosen and the rejected one of sample
  /// i.
  std::function<Losses(const LanguageModel&, const Batch&)> on_preferences;
};

/// Reads the config's section `loss`. The scope serves for constants, AllSamples and a FrozenModel;
/// parameters belong in the model.
using LossBuilder = std::function<Loss(const Settings& settings, const Scope& scope)>;

/// Makes it `loss.type: <name>`.
void register_loss(std::string name, LossBuilder build);

}  // namespace lockstep
