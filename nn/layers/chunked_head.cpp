#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/layers/chunked_head.h>

namespace lockstep {
namespace {

Tensor rows_of(Tensor matrix, Range rows) {
  const int64_t width = matrix.spec().columns();
  return matrix.part(rows.first * width, {rows.count, width});
}

// Zeros for a negative index.
Tensor pick_rows(Tensor matrix, Tensor indices) {
  const int64_t rows = matrix.spec().rows();
  return embed(rows_of(matrix, {0, rows}), indices, {0, narrow<int32_t>(rows)});
}

struct TokenChunk {
  /// Its part of a vector that has an element for each token.
  Tensor of(Tensor vector) const { return vector.part(rows.first, {rows.count}); }

  Range rows;
  Tensor hidden, targets, logits;
};

TokenChunk chunk_of(const ChunkedHead& head, Range rows) {
  TokenChunk chunk{rows};
  chunk.hidden =
      head.scored ? pick_rows(head.hidden, chunk.of(head.scored->tokens)) : rows_of(head.hidden, rows);
  chunk.targets = chunk.of(head.scored ? head.scored->targets : head.targets);
  chunk.logits = soft_capped(linear(chunk.hidden, head.weight, head.bias), head.soft_cap);
  return chunk;
}

void for_each_chunk(const ChunkedHead& head, const std::function<void(const TokenChunk&)>& visit) {
  const int64_t tokens = head.hidden.spec().rows();
  // Smaller chunks leave less of the last one empty. With a teacher, several tensors of that size are alive.
  const int64_t most_rows = head.options.loss_chunk_rows / (head.teaching ? 4 : head.scored ? 2 : 1);
  const int64_t size = round_up(ceil_div(tokens, ceil_div(tokens, most_rows)), kTensorCoreRows);
  std::vector<Node>& nodes = head.hidden.graph().nodes;
  for (int64_t first = 0; first < tokens; first += size) {
    const size_t first_node = nodes.size();
    visit(chunk_of(head, {first, std::min(size, tokens - first)}));
    // The first chunk always runs, since it starts the sums that the others add to.
    if (!head.scored || first == 0) continue;
    for (Node& node : std::span(nodes).subspan(first_node)) node.least_targets = narrow<int32_t>(first + 1);
  }
}

/// Gives the head's three inputs their gradients, from that of each chunk's logits.
void differentiate_chunks(const ChunkedHead& head, Backward& pass,
                          const std::function<Tensor(const TokenChunk&)>& gradient_of) {
  const Tensor hidden = head.hidden;
  const Tensor hidden_gradient = Tensor::empty(hidden.graph(), hidden.spec());
  for_each_chunk(head, [&](const TokenChunk& chunk) {
    Tensor gradient = gradient_of(chunk);
    if (head.soft_cap > 0)
      gradient = gradient * (1 - chunk.logits * chunk.logits / (head.soft_cap * head.soft_cap));
    record_into({rows_of(hidden_gradient, chunk.rows)}, Write::replace,
                MatMul(Transpose::none, hidden.dtype()), {gradient, head.weight});
    pass.add_gradient(2, record(MatMul(Transpose::a, DType::f32), {gradient, chunk.hidden})[0]);
    if (head.bias) pass.add_gradient(3, record(ColumnSum(), {gradient})[0]);
  });
  pass.add_gradient(1, head.scored ? pick_rows(hidden_gradient, head.scored->ranks).part(0, hidden.shape())
                                   : hidden_gradient);
}

// From all shards' statistics of a chunk.
Tensor logits_of_targets(Tensor stats) {
  return reshape(sum(slice(stats, -1, 1, 1), {0}), {-1});
}

void add_by_source(const ChunkedHead& head, const TokenChunk& chunk, Tensor losses) {
  const Tensor sources = head.scored ? pick_rows(head.sources, chunk.of(head.scored->tokens))
                                     : rows_of(head.sources, chunk.rows);
  const Tensor sums = sum(if_else(sources, reshape(losses, {-1, 1}), 0), {0});
  copy_into(head.by_source, reshape(sums, {-1}), chunk.rows.first == 0 ? Write::replace : Write::accumulate);
}

/// The softmax of a chunk's logits over the whole vocabulary.
struct ChunkSoftmax {
  ChunkSoftmax(const ChunkedHead& head, Tensor logits, Tensor targets)
      : logits(logits),
        targets(targets),
        stats(all_gather(record(LogitStats(head.shard), {logits, targets})[0], head.options.tensor)),
        log_sums(record(TokenLoss(), {stats, targets})[0]) {}

  /// Times a factor, and zero for a token without a target. No target lies in this shard, so none is
  /// subtracted.
  Tensor probabilities(const ChunkedHead& head, Tensor factor) const {
    return record(LogitGradient({INT32_MAX / 2, head.shard.count}), {logits, log_sums, targets, factor})[0];
  }

  Tensor logits, targets, stats, log_sums;
};

// As `add_losses` below, with a teacher.
Tensor add_distilled(const ChunkedHead& head, const TokenChunk& chunk, Tensor& total, Tensor loss_gradient) {
  const auto& [teacher, temperature, weight, one] = *head.teaching;
  const auto softened = [&](Tensor logits) {
    return ChunkSoftmax(head, temperature == 1 ? logits : logits / temperature, chunk.targets);
  };
  const ChunkSoftmax plain(head, chunk.logits, chunk.targets);
  const ChunkSoftmax ours = temperature == 1 ? plain : softened(chunk.logits);
  const ChunkSoftmax theirs = softened(chunk_of(*teacher, chunk.rows).logits);
  const Tensor wanted = theirs.probabilities(head, one);
  const Tensor gap = elementwise(Formula::multiply, {wanted, theirs.logits - ours.logits}, DType::f32);
  const Tensor expected_gap = sum_partials(reshape(sum(gap, {-1}), {-1}), head.options.tensor);
  const Tensor losses =
      if_else(greater(chunk.targets, -1),
              (expected_gap - theirs.log_sums + ours.log_sums) * (weight * temperature * temperature) +
                  (plain.log_sums - logits_of_targets(plain.stats)) * (1 - weight),
              0);
  total = record_into({total}, Write::accumulate, Cast(DType::f32), {sum(losses, {0})})[0];
  if (!loss_gradient) return {};

  if (head.sources) add_by_source(head, chunk, losses);
  const Tensor gradient = elementwise(
      Formula::multiply, {ours.probabilities(head, one) - wanted, loss_gradient * (weight * temperature)},
      chunk.logits.dtype());
  if (weight == 1) return gradient;
  return gradient + record(LogitGradient(head.shard),
                           {chunk.logits, plain.log_sums, chunk.targets, loss_gradient * (1 - weight)})[0];
}

// Adds a chunk's losses to `sum`. With a `loss_gradient`, returns the gradient of the logits. A rank that
// shares the vocabulary needs the others' statistics for that, so it reads its logits twice.
Tensor add_losses(const ChunkedHead& head, const TokenChunk& chunk, Tensor& sum, Tensor loss_gradient) {
  if (head.teaching) return add_distilled(head, chunk, sum, loss_gradient);
  const bool in_one_pass = loss_gradient && head.options.tensor.size() == 1;
  const auto own = in_one_pass ? record(LogitStatsAndGradient(head.shard.count),
                                        {chunk.logits, chunk.targets, loss_gradient})
                               : record(LogitStats(head.shard), {chunk.logits, chunk.targets});
  const Tensor stats = all_gather(own[0], head.options.tensor);
  const auto results = record_into({{}, sum}, Write::accumulate, TokenLoss(), {stats, chunk.targets});
  sum = results[1];
  if (loss_gradient && head.sources) add_by_source(head, chunk, results[0] - logits_of_targets(stats));
  if (in_one_pass) return own[1];
  if (!loss_gradient) return {};
  return record(LogitGradient(head.shard), {chunk.logits, results[0], chunk.targets, loss_gradient})[0];
}

}  // namespace

Tensor soft_capped(Tensor logits, double cap) {
  return cap > 0 ? tanh(logits / cap) * cap : logits;
}

Tensor ChunkedHead::cross_entropy(Tensor* correct) const {
  // Backward gets the loss on its way. So in training the forward chunks have no reader and are dropped, and
  // each product is computed once.
  const auto rule = [head = *this](Backward& pass) {
    Tensor sum;
    differentiate_chunks(head, pass, [&](const TokenChunk& chunk) {
      return add_losses(head, chunk, sum, pass.output_gradient());
    });
    pass.supply_output(sum);
  };
  const auto sums_tokens = [](const Signature& signature) {
    ShardingRule sharding{
        .inputs = {ShardingRule::Labels(signature.inputs[0].shape.size(), ShardingRule::kGathered)}};
    sharding.inputs[0].back() = ShardingRule::kMixed;
    return sharding;
  };
  return record_manually("cross_entropy", {hidden}, sums_tokens, [&] {
    Tensor sum;
    for_each_chunk(*this, [&](const TokenChunk& chunk) {
      add_losses(*this, chunk, sum, /*loss_gradient=*/{});
      if (correct == nullptr) return;
      const Tensor tops =
          all_gather(record(TopLogit(shard), {chunk.logits, chunk.targets})[0], options.tensor);
      *correct = record_into({*correct}, Write::accumulate, CountCorrect(), {tops, chunk.targets})[0];
    });
    return with_gradient(sum, {hidden, weight, bias}, rule);
  });
}

Tensor ChunkedHead::log_probabilities() const {
  const int64_t tokens = hidden.spec().rows();
  // In the order in which the chunks have the tokens.
  const Tensor values = Tensor::empty(hidden.graph(), {DType::f32, {tokens, 1}});
  const Tensor log_sums = Tensor::empty(hidden.graph(), {DType::f32, {tokens}});
  const auto rule = [head = *this, tokens, log_sums](Backward& pass) {
    Tensor of_losses = (-pass.output_gradient()).part(0, {tokens, 1});
    if (head.scored) of_losses = pick_rows(of_losses, head.scored->tokens);
    differentiate_chunks(head, pass, [&](const TokenChunk& chunk) {
      return record(LogitGradient(head.shard),
                    {chunk.logits, chunk.of(log_sums), chunk.targets, chunk.of(of_losses)})[0];
    });
  };
  const auto by_token = [](const Signature& signature) { return ShardingRule::along(signature, {-1}); };
  return record_manually("log_probabilities", {hidden}, by_token, [&] {
    for_each_chunk(*this, [&](const TokenChunk& chunk) {
      const Tensor stats =
          all_gather(record(LogitStats(shard), {chunk.logits, chunk.targets})[0], options.tensor);
      const Tensor log_sum =
          record_into({chunk.of(log_sums)}, Write::replace, TokenLoss(), {stats, chunk.targets})[0];
      copy_into(chunk.of(values), if_else(greater(chunk.targets, -1), logits_of_targets(stats) - log_sum, 0));
    });
    const Tensor in_order = scored ? pick_rows(values, scored->ranks) : values;
    return with_gradient(in_order.part(0, targets.shape()), {hidden, weight, bias}, rule);
  });
}

}  // namespace lockstep
