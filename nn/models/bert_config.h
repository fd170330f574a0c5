#pragma once

#include <lockstep/lockstep.h>

namespace lockstep {

/// transformers' BertConfig with its defaults, and the head that `task` asks for.
struct BertConfig {
  explicit BertConfig(const Settings& settings);

  ModelTraits traits() const;
  LinearOptions linear() const { return {.init = Init::normal(deviation)}; }

  /// Without a head, as for embeddings, transformers' names have no prefix.
  Scope base(const Scope& root) const { return task == Task::embedding ? root : root / "bert"; }

  Task task;
  int64_t labels = 0;
  TextPoolingKind pooling = TextPoolingKind::mean;
  bool normalises = true;
  std::optional<int64_t> kept_width;
  int64_t vocabulary, positions, token_types, width, layers, inner_width;
  int heads;
  ActivationKind activation;
  double hidden_dropout, attention_dropout, classifier_dropout;
  double norm_epsilon;
  float deviation;
  bool tied;
};

}  // namespace lockstep
