#pragma once

#include <lockstep/lockstep.h>

namespace lockstep {

/// What differs among BERT and its relatives.
struct BertFamily {
  std::string class_prefix, base;
  std::string lm_head, lm_dense, lm_norm;  ///< The last two lie within the first.
  /// Then positions start after the pad token's number, and the classifier has a pooler of its own.
  bool is_roberta = false;
  int64_t vocabulary = 30522;
};

/// transformers' BertConfig with its defaults, and the head that `task` asks for.
struct BertConfig {
  BertConfig(const Settings& settings, BertFamily relative);

  ModelTraits traits() const;
  LinearOptions linear() const { return {.init = Init::normal(deviation)}; }

  /// Without a head, as for embeddings, transformers' names have no prefix.
  Scope base(const Scope& root) const { return task == Task::embedding ? root : root / family.base; }

  BertFamily family;
  Task task;
  int64_t labels = 0;
  TextPoolingKind pooling = TextPoolingKind::mean;
  bool normalises = true;
  std::optional<int64_t> kept_width;
  int64_t vocabulary, positions, token_types, width, layers, inner_width;
  int heads;
  int first_position = 0;
  bool states_its_length =
      false;  ///< sentence-transformers would take all of the table's rows for positions.
  ActivationKind activation;
  double hidden_dropout, attention_dropout, classifier_dropout;
  double norm_epsilon;
  float deviation;
  bool tied;
};

}  // namespace lockstep
