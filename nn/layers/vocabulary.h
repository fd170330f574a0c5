#pragma once

#include <memory>
#include <optional>

#include <lockstep/nn/module.h>

// The layers at both ends of a language model. Each rank of the tensor group holds a share of the vocabulary.
namespace lockstep {

struct ChunkedHead;
struct VocabularyTable;

/// Takes int32 tokens, and gives each one's vector: zeros for a text's padding.
class TokenEmbedding final : public Module {
 public:
  TokenEmbedding(const Scope& scope, int64_t vocabulary, int64_t width, double deviation = 1);

 private:
  friend class LmHead;

  Tensor forward(Tensor tokens) const override;

  std::shared_ptr<const VocabularyTable> table_;
};

/// The projection to logits. As a LanguageModel's head it is fused with plain cross-entropy and works through
/// the tokens in chunks, so that the logits of a whole batch, usually a step's largest tensor, never exist.
class LmHead final : public Module {
 public:
  /// Uses the embedding's weights if `tied`, and otherwise its own of the same size. If there is to be a
  /// bias, `bias_owner` is the module that it is named under. With a `soft_cap` of c, a logit x becomes
  /// c tanh(x / c).
  LmHead(const Scope& scope, const TokenEmbedding& embedding, bool tied, const Scope* bias_owner = nullptr,
         double soft_cap = 0);

  // The rest is Lockstep's own, and no part of its API.

  /// The first two are FP32 [1]. All count the targets that are not negative.
  struct Sums {
    Tensor loss;
    Tensor correct;    ///< The targets that are the likeliest token, if they are asked for.
    Tensor by_source;  ///< The loss as FP32 [sources], which backward writes: see Recording::sources.
  };

  /// With one, the loss is weight · T² · KL(teacher ‖ this) at the temperature T, and the rest cross-entropy.
  struct Teacher {
    const LmHead* head;
    Tensor hidden;
    double temperature;
    double weight;
  };
  Sums cross_entropy(Tensor hidden, Tensor targets, bool counts_correct,
                     const std::optional<Teacher>& teacher = {}) const;

  /// Of each target, in FP32 and shaped like them: 0 for a negative one.
  Tensor log_probabilities(Tensor hidden, Tensor targets) const;

  /// This rank's share of the logits of a few rows, in FP32 and with padding at the end of each.
  Tensor own_logits(Tensor hidden) const;

 private:
  Tensor forward(Tensor hidden) const override;
  ChunkedHead in_chunks(Tensor hidden, Tensor targets) const;

  std::shared_ptr<const VocabularyTable> table_;
  Parameter bias_;
  double soft_cap_;
};

}  // namespace lockstep
