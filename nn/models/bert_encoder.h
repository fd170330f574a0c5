#pragma once

#include "bert_config.h"

namespace lockstep {

/// transformers' BertModel without its pooler.
class BertEncoder {
 public:
  BertEncoder(const Scope& scope, const BertConfig& c);

  /// [texts, length, width]
  Tensor operator()(const Batch& batch) const;

  const TokenEmbedding& tokens() const { return tokens_; }

 private:
  TokenEmbedding tokens_;
  PositionEmbedding positions_;
  EmbeddingTable token_types_;
  LayerNorm norm_;
  DropoutLayer dropout_;
  Stack blocks_;
};

}  // namespace lockstep
