#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/padding.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>
#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/layers/vocabulary.h>

namespace lockstep {
namespace {

// Tensor cores lose much of their speed on a width like 50,257.
constexpr int64_t kRowMultiple = 64;

Tensor rows_of(Tensor matrix, Range rows) {
  const int64_t width = matrix.spec().columns();
  return matrix.part(rows.first * width, {rows.count, width});
}

// Zeros for a negative index.
Tensor pick_rows(Tensor matrix, Tensor indices) {
  const int64_t rows = matrix.spec().rows();
  return embed(rows_of(matrix, {0, rows}), indices, {0, narrow<int32_t>(rows)});
}

/// The loss, a chunk of tokens at a time. `after_chunk` sees each chunk's logits while they exist, or their
/// gradient if there is a `loss_gradient`.
struct ChunkedLoss {
  struct Chunk {
    Range rows;
    Tensor hidden, targets, logits, gradient;
  };

  Tensor operator()(Tensor loss_gradient, const std::function<void(const Chunk&)>& after_chunk) const {
    const int64_t tokens = hidden.spec().rows();
    // Smaller chunks leave less of the last one empty.
    const int64_t most_rows = options.loss_chunk_rows / (scored ? 2 : 1);
    const int64_t size = round_up(ceil_div(tokens, ceil_div(tokens, most_rows)), kRowMultiple);
    std::vector<Node>& nodes = hidden.graph().nodes;
    Tensor sum;
    for (int64_t first = 0; first < tokens; first += size) {
      const size_t first_node = nodes.size();
      Chunk chunk{{first, std::min(size, tokens - first)}};
      chunk.hidden = scored ? pick_rows(hidden, scored->tokens.part(first, {chunk.rows.count}))
                            : rows_of(hidden, chunk.rows);
      chunk.targets = (scored ? scored->targets : targets).part(first, {chunk.rows.count});
      chunk.logits = linear(chunk.hidden, weight, bias);
      sum = add_loss(sum, chunk, loss_gradient);
      after_chunk(chunk);
      // The first chunk always runs, since it starts the sums that the others add to.
      if (!scored || first == 0) continue;
      for (Node& node : std::span(nodes).subspan(first_node)) node.least_targets = narrow<int32_t>(first + 1);
    }
    return sum;
  }

  // A rank that shares the vocabulary needs the others' statistics for the gradient, so it reads its logits
  // twice.
  Tensor add_loss(Tensor sum, Chunk& chunk, Tensor loss_gradient) const {
    const bool in_one_pass = loss_gradient && options.tensor.size() == 1;
    const auto own =
        in_one_pass ? record(LogitStatsAndGradient(shard.count), {chunk.logits, chunk.targets, loss_gradient})
                    : record(LogitStats(shard), {chunk.logits, chunk.targets});
    const Tensor stats = all_gather(own[0], options.tensor);
    const auto results = record_into({{}, sum}, Write::accumulate, TokenLoss(), {stats, chunk.targets});
    if (in_one_pass) {
      chunk.gradient = own[1];
    } else if (loss_gradient) {
      chunk.gradient =
          record(LogitGradient(shard), {chunk.logits, results[0], chunk.targets, loss_gradient})[0];
    }
    return results[1];
  }

  // Backward makes the logits again and gets the loss on the way. So in training the forward chunks have no
  // reader and are dropped, and each product is computed once.
  void backward(Backward& pass) const {
    const Tensor hidden_gradient = Tensor::empty(hidden.graph(), hidden.spec());
    pass.supply_output((*this)(pass.output_gradient(), [&](const Chunk& chunk) {
      const Tensor gradient = chunk.gradient;
      record_into({rows_of(hidden_gradient, chunk.rows)}, Write::replace,
                  MatMul(Transpose::none, hidden.dtype()), {gradient, weight});
      pass.add_gradient(2, record(MatMul(Transpose::a, DType::f32), {gradient, chunk.hidden})[0]);
      if (bias) pass.add_gradient(3, record(ColumnSum(), {gradient})[0]);
    }));
    pass.add_gradient(
        1, scored ? pick_rows(hidden_gradient, scored->ranks).part(0, hidden.shape()) : hidden_gradient);
  }

  Tensor hidden, weight, bias, targets;
  std::optional<Recording::Scored> scored;
  VocabularyShard shard;
  const LayerOptions& options;
};

}  // namespace

/// A vector for each token of this rank's share.
struct VocabularyTable {
  VocabularyTable(const Scope& scope, int64_t vocabulary, int64_t width, double deviation)
      : vocabulary(vocabulary), width(width), deviation(deviation) {
    const Range tokens = scope.blueprint().options.tensor.share(vocabulary);
    shard = {narrow<int32_t>(tokens.first), narrow<int32_t>(tokens.count)};
    weight = declare_rows(scope.blueprint(), {.name = (scope / "weight").path(),
                                              .shape = {vocabulary, width},
                                              .init = Init::normal(deviation),
                                              .is_table = true});
  }

  /// This rank's rows of a tensor that has one for each token.
  Parameter declare_rows(Blueprint& blueprint, const LogicalTensor& tensor) const {
    Shape shape = tensor.shape;
    shape[0] = round_up(ceil_div(vocabulary, blueprint.options.tensor.size()), kRowMultiple);
    return blueprint.declare(
        {shape, {{tensor, {{shard.first, shard.count}, {0, tensor.columns()}}}}, /*sharded=*/true});
  }

  int64_t vocabulary, width;
  double deviation;
  VocabularyShard shard;
  Parameter weight;
};

TokenEmbedding::TokenEmbedding(const Scope& scope, int64_t vocabulary, int64_t width, double deviation)
    : Module(scope), table_(std::make_shared<VocabularyTable>(scope, vocabulary, width, deviation)) {}

Tensor TokenEmbedding::forward(Tensor tokens) const {
  return sum_partials(embed(table_->weight, tokens, table_->shard), scope().blueprint().options.tensor);
}

LmHead::LmHead(const Scope& scope, const TokenEmbedding& embedding, bool tied, const Scope* bias_owner)
    : Module(scope), table_(embedding.table_) {
  if (!tied)
    table_ = std::make_shared<VocabularyTable>(scope, table_->vocabulary, table_->width, table_->deviation);
  if (bias_owner != nullptr)
    bias_ = table_->declare_rows(scope.blueprint(), {(*bias_owner / "bias").path(), {table_->vocabulary}});
}

Tensor LmHead::forward(Tensor hidden) const {
  const Axis& ranks = scope().blueprint().options.tensor;
  if (table_->vocabulary < ranks.size())
    fail(Category::config, "parallel.tensor is {}, but {} has fewer tokens to share", ranks.size(),
         scope().path());
  const Tensor own = slice(linear(fan_out(hidden, ranks), table_->weight, bias_), -1, 0, table_->shard.count);
  return sum_partials(pad_columns(own, table_->shard.first, table_->vocabulary), ranks);
}

Tensor LmHead::loss(Tensor hidden, Tensor targets) const {
  const ModuleScope inside(hidden.graph(), scope().path());
  const LayerOptions& options = scope().blueprint().options;
  Recording& recording = scope().blueprint().recording;
  const ChunkedLoss chunks{fan_out(hidden, options.tensor),
                           table_->weight,
                           bias_,
                           targets,
                           recording.scored,
                           table_->shard,
                           options};
  const Tensor sum = chunks(/*loss_gradient=*/{}, [&](const ChunkedLoss::Chunk& chunk) {
    if (!recording.counts_correct) return;
    const Tensor tops =
        all_gather(record(TopLogit(table_->shard), {chunk.logits, chunk.targets})[0], options.tensor);
    recording.correct =
        record_into({recording.correct}, Write::accumulate, CountCorrect(), {tops, chunk.targets})[0];
  });
  return with_gradient(sum, {chunks.hidden, chunks.weight, chunks.bias},
                       [chunks](Backward& pass) { chunks.backward(pass); });
}

Tensor LmHead::own_logits(Tensor hidden) const {
  const ModuleScope inside(hidden.graph(), scope().path());
  const Tensor logits = record(MatMul(Transpose::b, DType::f32), {hidden, table_->weight})[0];
  return Tensor(bias_) ? logits + bias_ : logits;
}

}  // namespace lockstep
