#include <algorithm>
#include <cmath>

#include <lockstep/kernels/ops/vocabulary/accuracy.h>

#include "../harness/op_case.h"

namespace lockstep::test {
namespace {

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

const CaseFile kAccuracy(add_accuracy_cases);

}  // namespace
}  // namespace lockstep::test
