#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/ops.h>

#include "../references.h"

namespace lockstep::test {
namespace {

void add_embedding_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, VocabularyShard shard, const Shape& size, const Input& ids) {
    table
        .add(fmt::format("embedding.{}", variant), just(Embedding(shard)), {normal(t, size), ids},
             reference::embedding(shard))
        .within(kExact);
    Shape rows = ids.spec.shape;
    rows.push_back(size[1]);
    const EmbeddingBackward scatter(shard, size[0]);
    table
        .add(fmt::format("embedding.backward_{}", variant), just(scatter), {normal(t, rows), ids},
             reference::embedding_backward(scatter))
        .forward_only();
  };
  row("whole", {0, 1}, {1, 1}, tokens({1}, 0, 0));
  row("whole", {0, 11}, {11, 16}, tokens({2, 5}, 0, 10));
  row("whole", {0, 5}, {5, 5001}, tokens({3}, 0, 4));
  row("mostly_unused", {0, 1009}, {1009, 12}, tokens({3, 11}, 0, 1008));
  row("repeated_ids", {0, 7}, {7, 33}, tokens({3, 347}, 0, 6));
  row("one_id", {0, 4}, {4, 264}, tokens({70}, 2, 2));
  row("many_ids", {0, 300}, {300, 3}, tokens({4099}, 0, 299));
  row("padded_shard", {10, 9}, {16, 24}, tokens({4, 17}, 0, 29));
  row("high_shard", {131070, 5}, {8, 7}, tokens({37}, 131066, 131079));
  row("empty_shard", {20, 0}, {8, 8}, tokens({9}, 15, 25));
}

// The padding is large enough to ruin any maximum or sum that takes it in.
Input logits(DType t, int64_t rows, int64_t columns, VocabularyShard shard, double mean = 0) {
  return {{t, {rows, columns}}, [=](int64_t index, Random& random) {
            return index % columns < shard.count ? mean + 2 * random.normal() : 1e4;
          }};
}

// (each shard's logits, targets) -> (lse, loss), put together as tensor-parallel ranks would.
Recorder cross_entropy(const std::vector<VocabularyShard>& shards) {
  return [=](const Tensors& inputs) -> Tensors {
    const Tensor targets = inputs.back();
    const int64_t rows = targets.spec().elements();
    const Tensor stats = Tensor::empty(targets.graph(), {DType::f32, {std::ssize(shards), rows, 2}});
    for (int64_t i = 0; i < std::ssize(shards); ++i) {
      record_into({stats.part(i * rows * 2, {rows, 2})}, Write::replace, LogitStats(shards[i]),
                  {inputs[i], targets});
    }
    const Tensors results = record(TokenLoss(), {stats, targets});
    const auto rule = [=](Backward& pass) {
      for (size_t i = 0; i < shards.size(); ++i) {
        const Tensors operands{inputs[i], results[0], targets, pass.output_gradient()};
        pass.add_gradient(i + 1, record(LogitGradient(shards[i]), operands)[0]);
      }
    };
    return {results[0], with_gradient(results[1], inputs, rule)};
  };
}

void add_cross_entropy_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, const std::vector<VocabularyShard>& shards, int64_t columns,
                       const Input& targets, double mean = 0) -> OpCase& {
    std::vector<Input> inputs;
    inputs.reserve(shards.size() + 1);
    for (const VocabularyShard shard : shards)
      inputs.push_back(logits(t, targets.spec.elements(), columns, shard, mean));
    inputs.push_back(targets);
    return table
        .add(fmt::format("cross_entropy.{}", variant), cross_entropy(shards), inputs,
             reference::cross_entropy(shards))
        .differentiating({1});
  };
  row("whole", {{0, 1}}, 1, tokens({1}, 0, 0));
  row("whole", {{0, 16}}, 16, tokens({5}, 0, 15));
  row("whole", {{0, 5003}}, 5003, tokens({3}, 0, 5002));
  row("padded", {{0, 33}}, 40, constant(DType::i32, {0, 32, -1, 17, -100, 31}));
  row("many_rows", {{0, 5}}, 5, tokens({263}, -2, 4));
  row("all_ignored", {{0, 9}}, 9, tokens({4}, -3, -1));
  row("three_shards", {{0, 24}, {24, 24}, {48, 19}}, 24, constant(DType::i32, {0, 23, 24, -1, 47, 48, 66}));
  row("empty_shard", {{0, 8}, {8, 3}, {11, 0}}, 8, constant(DType::i32, {10, -1, 0, 8, 7}));
  // exp overflows or vanishes unless the maximum is taken out; FP32 holds such an lse to 4e-6 only.
  row("high_logits", {{0, 20}, {20, 17}}, 20, tokens({3}, 0, 36), 100).within({.relative = 5e-5});
  row("low_logits", {{0, 20}, {20, 17}}, 20, tokens({3}, 0, 36), -120).within({.relative = 5e-5});

  // The steps alone, where each element can be held to its own size and the zeros must be exact.
  const Input targets = constant(DType::i32, {100, -1, 99, 104, 7000});
  const std::pair<VocabularyShard, int64_t> shards[] = {
      {{100, 5}, 8}, {{100, 0}, 16}, {{90, 257}, 257}, {{0, 4999}, 5000}};
  for (const auto& [shard, columns] : shards) {
    const Input x = logits(t, 5, columns, shard);
    table
        .add("cross_entropy.logit_stats", just(LogitStats(shard)), {x, targets},
             reference::logit_stats(shard))
        .forward_only();
    table
        .add("cross_entropy.logit_gradient", just(LogitGradient(shard)),
             {x, normal(DType::f32, {5}, 10, 0.5), targets, cycling(DType::f32, {1}, {48})},
             reference::logit_gradient(shard))
        .within(kNoCancellation)
        .forward_only();
  }
}

const CaseFile kEmbedding(add_embedding_cases);
const CaseFile kCrossEntropy(add_cross_entropy_cases);

}  // namespace
}  // namespace lockstep::test
