#pragma once

#include <lockstep/kernels/vocabulary.h>
#include <lockstep/nn/module.h>

// The layers at both ends of a language model. Each rank of the tensor group holds a share of the tokens.
namespace lockstep {

/// A vector for each token of this rank's share.
struct VocabularyTable {
  VocabularyTable(const Scope& scope, int64_t vocabulary, int64_t width, float deviation);

  int64_t vocabulary, width;
  float deviation;
  VocabularyShard shard;
  Parameter weight;
};

class TokenEmbedding final : public Module {
 public:
  TokenEmbedding(const Scope& scope, int64_t vocabulary, int64_t width, float deviation)
      : Module(scope), table_(scope, vocabulary, width, deviation) {}

  const VocabularyTable& table() const { return table_; }

 private:
  Tensor forward(Tensor tokens) const override;

  VocabularyTable table_;
};

/// The projection to logits together with cross-entropy. It works through the tokens in chunks, so that the
/// logits of a whole batch, usually a step's largest tensor, never exist.
class LmHead {
 public:
  /// Uses the embedding's weights if `tied`, and otherwise its own of the same size.
  LmHead(const Scope& scope, const TokenEmbedding& embedding, bool tied);

  /// The sum of the losses of all targets that are not negative, as FP32 [1].
  Tensor loss(Tensor hidden, Tensor targets) const;

  /// This rank's share of the logits of a few rows, in FP32 and with padding at the end of each.
  Tensor logits(Tensor hidden) const;

 private:
  Scope scope_;
  VocabularyTable table_;
};

}  // namespace lockstep
