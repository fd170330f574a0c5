#include <algorithm>
#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

namespace lockstep::cases {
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
    for (const auto& [variant, rows] : {std::pair{"", 1}, {"_by_row", 5}}) {
      table
          .add(fmt::format("cross_entropy.logit_gradient{}", variant), just(LogitGradient(shard)),
               {x, normal(DType::f32, {5}, 10, 0.5), targets, cycling(DType::f32, {rows}, {48, 3, -7})},
               reference::logit_gradient(shard))
          .within(kNoCancellation)
          .forward_only();
    }
  }
}

using Shards = std::vector<VocabularyShard>;

// As torch.argmax: the first NaN, or else the first largest.
int64_t argmax(std::span<const double> logits) {
  const auto nan = std::ranges::find_if(logits, [](double logit) { return std::isnan(logit); });
  return (nan != logits.end() ? nan : std::ranges::max_element(logits)) - logits.begin();
}

// (each shard's logits, targets) -> (all shards' results, the count), put together as ranks would.
Recorder accuracy_over(const Shards& shards) {
  return [=](const Tensors& inputs) -> Tensors {
    const Tensor targets = inputs.back();
    const int64_t rows = targets.spec().elements();
    const Tensor tops = Tensor::empty(targets.graph(), {DType::f32, {std::ssize(shards), rows, 2}});
    for (int64_t i = 0; i < std::ssize(shards); ++i) {
      record_into({tops.part(i * rows * 2, {rows, 2})}, Write::replace, TopLogit(shards[i]),
                  {inputs[i], targets});
    }
    return {tops, record(CountCorrect(), {tops, targets})[0]};
  };
}

Reference argmax_accuracy(const Shards& shards) {
  return [=](const Arrays& inputs) -> Results {
    const Values& targets = inputs.back().values;
    std::vector<Values> whole_rows(targets.size());
    Values tops;
    for (size_t i = 0; i < shards.size(); ++i) {
      for (size_t row = 0; row < targets.size(); ++row) {
        const auto logits =
            std::span(inputs[i].values).subspan(row * inputs[i].spec.columns(), shards[i].count);
        whole_rows[row].insert(whole_rows[row].end(), logits.begin(), logits.end());
        const int64_t best = argmax(logits);
        tops.push_back(logits.empty() ? -HUGE_VAL : logits[best]);
        tops.push_back(!logits.empty() && shards[i].first + best == std::lround(targets[row]) ? 1 : 0);
      }
    }
    double correct = 0;
    for (size_t row = 0; row < targets.size(); ++row) {
      if (argmax(whole_rows[row]) == std::lround(targets[row])) ++correct;
    }
    return {tops, {correct}};
  };
}

void add_accuracy_cases(Table& table, DType t) {
  using Logit = std::function<double(int64_t row, int64_t token, Random&)>;
  const auto row = [&](const char* variant, const Shards& shards, int64_t columns, const Input& targets,
                       const Logit& logit) {
    std::vector<Input> inputs;
    inputs.reserve(shards.size() + 1);
    for (const VocabularyShard shard : shards) {
      inputs.push_back({{t, {targets.spec.elements(), columns}}, [=](int64_t index, Random& random) {
                          const int64_t column = index % columns;
                          return column < shard.count ? logit(index / columns, shard.first + column, random)
                                                      : 1e4;
                        }});
    }
    inputs.push_back(targets);
    table.add(fmt::format("accuracy.{}", variant), accuracy_over(shards), inputs, argmax_accuracy(shards))
        .within(kExact)
        .forward_only();
  };
  const auto one_of = [](const Values& values) -> Logit {
    return [=](int64_t, int64_t, Random& random) {
      return values[static_cast<size_t>(random.uniform() * static_cast<double>(values.size()))];
    };
  };
  row("one_token", {{0, 1}}, 1, constant(DType::i32, {0, -1}), one_of({-2}));
  row("many_rows", {{0, 3}}, 3, tokens({261}, -1, 2), one_of({-3, -2, -1}));
  row("ties", {{0, 2}, {2, 2}, {4, 1}, {5, 0}}, 8, tokens({40}, -1, 4), one_of({-1, -0.0, 0, 1}));
  row("not_finite", {{0, 2}, {2, 2}}, 3, tokens({60}, 0, 3),
      one_of({-HUGE_VAL, -HUGE_VAL, 1, HUGE_VAL, NAN}));
  row("all_lowest", {{0, 0}, {0, 2}, {2, 2}}, 8, constant(DType::i32, {0, 1, 2, -1, 0}), one_of({-HUGE_VAL}));

  // Each row has two equal peaks. The targets are each row's first, and then each row's second.
  const Values firsts{0, 7, 511, 2303, 4096, 4098, 4099, 5000};
  const Values seconds{4098, 8, 512, 2304, 4097, 4099, 8191, 8197};
  const Logit peaks = [=](int64_t index, int64_t token, Random& random) {
    return token == std::lround(firsts[index]) || token == std::lround(seconds[index]) ? 9 : random.normal();
  };
  const Shards wide{{0, 4099}, {4099, 4099}};
  row("first_peak", wide, 4160, constant(DType::i32, firsts), peaks);
  row("second_peak", wide, 4160, constant(DType::i32, seconds), peaks);
}

}  // namespace

void add_vocabulary_rows(Table& table, DType t) {
  add_embedding_cases(table, t);
  add_cross_entropy_cases(table, t);
  add_accuracy_cases(table, t);
  table.pick_for_doctor({"embedding.padded_shard", "cross_entropy.whole_3x5003", "accuracy.first_peak"});
}

}  // namespace lockstep::cases
