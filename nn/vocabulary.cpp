#include <algorithm>

#include <lockstep/core/arithmetic.h>
#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/accuracy.h>
#include <lockstep/kernels/cross_entropy.h>
#include <lockstep/kernels/embedding.h>
#include <lockstep/kernels/matmul.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/vocabulary.h>

namespace lockstep {
namespace {

// Tensor cores lose much of their speed on a width like 50,257.
constexpr int64_t kRowMultiple = 64;

Tensor rows_of(Tensor matrix, Range rows) {
  const int64_t width = matrix.spec().columns();
  return matrix.part(rows.first * width, {rows.count, width});
}

/// The loss, a chunk of tokens at a time. `after_chunk` sees each chunk's logits while they exist.
struct ChunkedLoss {
  struct Chunk {
    Range rows;
    Tensor targets, logits, log_sum_exp;
  };

  Tensor operator()(const std::function<void(const Chunk&)>& after_chunk) const {
    const int64_t tokens = hidden.spec().rows();
    const int64_t even_size = ceil_div(tokens, ceil_div(tokens, options.loss_chunk_rows));
    const int64_t size = round_up(even_size, kRowMultiple);
    Tensor sum;
    for (int64_t first = 0; first < tokens; first += size) {
      Chunk chunk{{first, std::min(size, tokens - first)}};
      chunk.targets = targets.part(first, {chunk.rows.count});
      chunk.logits = linear(rows_of(hidden, chunk.rows), weight);
      const Tensor stats =
          all_gather(record(LogitStats(shard), {chunk.logits, chunk.targets})[0], options.tensor);
      const auto results = record_into({{}, sum}, Write::accumulate, TokenLoss(), {stats, chunk.targets});
      chunk.log_sum_exp = results[0];
      sum = results[1];
      after_chunk(chunk);
    }
    return sum;
  }

  // Backward makes the logits again and gets the loss on the way. So in training the forward chunks have no
  // reader and are dropped, and each product is computed once.
  void backward(Backward& pass) const {
    const Tensor hidden_gradient = Tensor::empty(hidden.graph(), hidden.spec());
    pass.supply_output((*this)([&](const Chunk& chunk) {
      const Tensor gradient = record(
          LogitGradient(shard), {chunk.logits, chunk.log_sum_exp, chunk.targets, pass.output_gradient()})[0];
      record_into({rows_of(hidden_gradient, chunk.rows)}, Write::replace,
                  MatMul(Transpose::none, hidden.dtype()), {gradient, weight});
      pass.add_gradient(2,
                        record(MatMul(Transpose::a, DType::f32), {gradient, rows_of(hidden, chunk.rows)})[0]);
    }));
    pass.add_gradient(1, hidden_gradient);
  }

  Tensor hidden, weight, targets;
  VocabularyShard shard;
  const LayerOptions& options;
};

}  // namespace

VocabularyTable::VocabularyTable(const Scope& scope, int64_t vocabulary, int64_t width, float deviation)
    : vocabulary(vocabulary), width(width), deviation(deviation) {
  const Axis& ranks = scope.options().tensor;
  const Range tokens = ranks.share(vocabulary);
  shard = {narrow<int32_t>(tokens.first), narrow<int32_t>(tokens.count)};
  const LogicalTensor tensor{(scope / "weight").path(), {vocabulary, width}, {.deviation = deviation}};
  weight = scope.declare({.shape = {round_up(ceil_div(vocabulary, ranks.size()), kRowMultiple), width},
                          .pieces = {{tensor, {tokens, {0, width}}}},
                          .sharded = true});
}

Tensor TokenEmbedding::forward(Tensor tokens) const {
  return sum_partials(embed(table_.weight, tokens, table_.shard), scope().options().tensor);
}

LmHead::LmHead(const Scope& scope, const TokenEmbedding& embedding, bool tied)
    : scope_(scope), table_(embedding.table()) {
  if (!tied) table_ = VocabularyTable(scope, table_.vocabulary, table_.width, table_.deviation);
}

Tensor LmHead::loss(Tensor hidden, Tensor targets) const {
  const ModuleScope inside(hidden.graph(), scope_.path());
  const ChunkedLoss chunks{fan_out(hidden, scope_.options().tensor), table_.weight, targets, table_.shard,
                           scope_.options()};
  Recording& recording = scope_.recording();
  const Tensor sum = chunks([&](const ChunkedLoss::Chunk& chunk) {
    if (!recording.counts_correct) return;
    const Tensor tops =
        all_gather(record(TopLogit(table_.shard), {chunk.logits, chunk.targets})[0], scope_.options().tensor);
    recording.correct =
        record_into({recording.correct}, Write::accumulate, CountCorrect(), {tops, chunk.targets})[0];
  });
  return with_gradient(sum, {chunks.hidden, chunks.weight},
                       [chunks](Backward& pass) { chunks.backward(pass); });
}

Tensor LmHead::logits(Tensor hidden) const {
  const ModuleScope inside(hidden.graph(), scope_.path());
  return record(MatMul(Transpose::b, DType::f32), {hidden, table_.weight})[0];
}

}  // namespace lockstep
