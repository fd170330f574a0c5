#pragma once

#include <lockstep/compiler/weight_layout.h>
#include <lockstep/core/runtime/program.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

/// A language model on one device, with state for each of a number of sequences. A section takes any mixture
/// of their tokens, and leaves the logits after each one's last.
struct GenerationProgram {
  struct Options {
    DType precision = DType::f32;
    std::optional<Quantization> quantization;
    int slots = 1;
    int capacity = 1;  ///< The most tokens of a sequence.
  };

  /// A section, and its input: the tokens' ids, slots, positions and Recording::is_long, and then each slot's
  /// last token.
  struct Pass {
    static constexpr int64_t kFields = 4;

    size_t tokens;
    StateRef input;
  };

  /// The model's, which do not depend on the slots and the capacity.
  static std::vector<ParameterSpec> parameters(const Settings& model, const Options& options);

  /// Refuses a model that mixes tokens in a layer which keeps no state.
  GenerationProgram(const Settings& model, const Options& options, const Target& target);

  int64_t vocabulary = 0;
  std::optional<int64_t> short_length;  ///< See ModelTraits.
  Constants constants;
  std::optional<WeightLayout> weights;
  std::vector<Pass> passes;  ///< One of a token for each slot, and one for prompts if that is larger.
  StateRef logits;
  Program program;
};

}  // namespace lockstep
