#include <lockstep/core/base/arithmetic.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/chunked_head.h>
#include <lockstep/nn/layers/linear_weight.h>
#include <lockstep/nn/layers/vocabulary.h>

namespace lockstep {

/// A vector for each token of this rank's share.
struct VocabularyTable {
  VocabularyTable(const Scope& scope, int64_t vocabulary, int64_t width, double deviation)
      : vocabulary(vocabulary), width(width), deviation(deviation) {
    const Range tokens = scope.blueprint().options.tensor.share(vocabulary);
    shard = {narrow<int32_t>(tokens.first), narrow<int32_t>(tokens.count)};
    weight = LinearWeight(scope, own_rows(scope.blueprint(), {.name = (scope / "weight").path(),
                                                              .shape = {vocabulary, width},
                                                              .init = Init::normal(deviation),
                                                              .is_table = true}));
  }

  /// This rank's rows of a tensor that has one for each token.
  ParameterSpec own_rows(const Blueprint& blueprint, const LogicalTensor& tensor) const {
    Shape shape = tensor.shape;
    shape[0] = round_up(ceil_div(vocabulary, blueprint.options.tensor.size()), kTensorCoreRows);
    return {shape,
            {{tensor, {{shard.first, shard.count}, {0, tensor.columns()}}}},
            Placement::sharded(0, {{vocabulary, shape[0]}})};
  }

  int64_t vocabulary, width;
  double deviation;
  VocabularyShard shard;
  LinearWeight weight;
};

TokenEmbedding::TokenEmbedding(const Scope& scope, int64_t vocabulary, int64_t width, double deviation)
    : Module(scope), table_(std::make_shared<VocabularyTable>(scope, vocabulary, width, deviation)) {}

Tensor TokenEmbedding::forward(Tensor tokens) const {
  return sum_partials(table_->weight.rows(tokens, table_->shard), scope().blueprint().options.tensor);
}

LmHead::LmHead(const Scope& scope, const TokenEmbedding& embedding, bool tied, const Scope* bias_owner,
               double soft_cap)
    : Module(scope), table_(embedding.table_), soft_cap_(soft_cap) {
  if (!(soft_cap >= 0))
    fail(Category::config, "the soft cap of {} is {}, but must be 0 or more", scope.path(), soft_cap);
  if (!tied)
    table_ = std::make_shared<VocabularyTable>(scope, table_->vocabulary, table_->width, table_->deviation);
  if (bias_owner != nullptr)
    bias_ = scope.blueprint().declare(
        table_->own_rows(scope.blueprint(), {(*bias_owner / "bias").path(), {table_->vocabulary}}));
}

Tensor LmHead::forward(Tensor hidden) const {
  const Axis& ranks = scope().blueprint().options.tensor;
  if (table_->vocabulary < ranks.size())
    fail(Category::config, "parallel.tensor is {}, but {} has fewer tokens to share", ranks.size(),
         scope().path());
  const auto sums_over_shards = [](const Signature& signature) {
    ShardingRule rule = ShardingRule::along(signature, {-1});
    rule.summed = narrow<int>(rule.output.size());
    rule.inputs[1][0] = *rule.summed;
    return rule;
  };
  hidden = fan_out(hidden, ranks);
  const Tensor weight = table_->weight.matrix(hidden.dtype());
  const Tensor partial = record_manually("lm_head", {hidden, weight}, sums_over_shards, [&] {
    const Tensor own = slice(linear(hidden, weight, bias_), -1, 0, table_->shard.count);
    return pad_columns(own, table_->shard.first, table_->vocabulary);
  });
  return soft_capped(sum_partials(partial, ranks), soft_cap_);
}

ChunkedHead LmHead::in_chunks(Tensor hidden, Tensor targets) const {
  const LayerOptions& options = scope().blueprint().options;
  return {fan_out(hidden, options.tensor),
          table_->weight.matrix(hidden.dtype()),
          bias_,
          targets,
          Recording::of(scope()).scored,
          table_->shard,
          soft_cap_,
          options};
}

LmHead::Sums LmHead::cross_entropy(Tensor hidden, Tensor targets, bool counts_correct,
                                   const std::optional<Teacher>& teacher) const {
  const ModuleScope inside(hidden.graph(), scope().path());
  ChunkedHead head = in_chunks(hidden, targets);
  if (teacher) {
    head.teaching = {std::make_shared<ChunkedHead>(teacher->head->in_chunks(teacher->hidden, targets)),
                     teacher->temperature, teacher->weight, scope().constant("one", {1}, {1})};
  }
  if (const auto& sources = Recording::of(scope()).sources) head.sources = sources();
  if (head.sources) head.by_source = Tensor::empty(hidden.graph(), {DType::f32, {head.sources.size(1)}});
  Sums sums{.by_source = head.by_source};
  sums.loss = head.cross_entropy(counts_correct ? &sums.correct : nullptr);
  return sums;
}

Tensor LmHead::log_probabilities(Tensor hidden, Tensor targets) const {
  const ModuleScope inside(hidden.graph(), scope().path());
  return in_chunks(hidden, targets).log_probabilities();
}

Tensor LmHead::own_logits(Tensor hidden) const {
  const ModuleScope inside(hidden.graph(), scope().path());
  const Tensor logits = table_->weight.apply(hidden, {}, DType::f32);
  return soft_capped(Tensor(bias_) ? logits + bias_ : logits, soft_cap_);
}

}  // namespace lockstep
