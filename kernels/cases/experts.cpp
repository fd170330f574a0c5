#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>
#include <lockstep/kernels/ops/experts/routing.h>

namespace lockstep::cases {
namespace {

/// Indices, from the best score down. A NaN comes first.
std::vector<int> ranking_of(const Values& scores) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return std::isnan(scores[i]) ? INFINITY : scores[i]; });
  return order;
}

Results top_k_reference(TopKOptions options, const Arrays& inputs) {
  const int64_t experts = inputs[0].spec.columns();
  const int64_t size = experts / options.groups;
  Results results(2);
  for (int64_t token = 0; token < inputs[0].spec.rows(); ++token) {
    const double* scores = &inputs[0].values[token * experts];
    Values biased(scores, scores + experts);
    for (int64_t i = 0; inputs.size() > 1 && i < experts; ++i) biased[i] += inputs[1].values[i];
    Values of_groups;
    for (auto first = biased.begin(); options.groups > 1 && first != biased.end(); first += size) {
      const std::vector<int> best = ranking_of({first, first + size});
      of_groups.push_back(first[best[0]] + first[best[1]]);
    }
    const std::vector<int> groups = ranking_of(of_groups);
    for (size_t i = options.kept_groups; i < groups.size(); ++i)
      std::fill_n(&biased[groups[i] * size], size, -INFINITY);
    const std::vector<int> best = ranking_of(biased);
    for (const int expert : std::span(best).first(options.chosen)) {
      results[0].push_back(scores[expert]);
      results[1].push_back(expert);
    }
  }
  return results;
}

void add_top_k_cases(Table& table) {
  const auto row = [&](const char* name, TopKOptions options, std::vector<Input> inputs) {
    return &table
                .add(fmt::format("top_k.{}", name), just(TopK(options)), std::move(inputs),
                     std::bind_front(top_k_reference, options))
                .within(kExact);
  };
  const auto bias = [](int64_t experts) {
    return Input{{DType::f32, {experts}}, normal(DType::f32, {}).element, false};
  };
  row("one_of_one", {1}, {normal(DType::f32, {3, 1})});
  row("all", {5}, {normal(DType::f32, {2, 3, 5})});
  row("qwen3", {8}, {normal(DType::f32, {11, 128})});
  row("biased", {3}, {normal(DType::f32, {9, 37}), bias(37)});
  row("groups", {8, 8, 4}, {normal(DType::f32, {5, 256}), bias(256)});
  row("small_groups", {2, 3, 1}, {normal(DType::f32, {7, 6}), bias(6)});
  row("ties", {3}, {cycling(DType::f32, {4, 41}, {0, -0.0, -1, 0, -2})})->forward_only();
  table.pick_for_doctor({"top_k.groups"});
}

/// Each token's experts, of which the first `idle` get none.
Input distinct_choices(Shape tokens, int chosen, int experts, int idle = 0) {
  tokens.push_back(chosen);
  const auto element = [=](int64_t index, Random& /*random*/) {
    const int64_t token = index / chosen;
    return static_cast<double>(idle + (token * token / 3 + token / 7 + index % chosen) % (experts - idle));
  };
  return {{DType::i32, tokens}, element, false};
}

Results sorted_choices(const SortChoices& op, const Array& choices) {
  Results results{{0}, {}, Values(choices.values.size(), -1)};
  Values& order = results[1];
  for (int expert = op.first; expert < op.first + op.count; ++expert) {
    for (size_t i = 0; i < choices.values.size(); ++i) {
      if (choices.values[i] != expert) continue;
      results[2][i] = static_cast<double>(order.size());
      order.push_back(static_cast<double>(i));
    }
    results[0].push_back(static_cast<double>(order.size()));
  }
  order.resize(choices.spec.rows() * std::min<int64_t>(choices.spec.columns(), op.count), -1);
  return results;
}

Results counted_choices(int experts, const Arrays& inputs) {
  const int64_t samples = inputs.back().spec.shape[0];
  const int64_t chosen = inputs[0].spec.columns();
  Results results{Values(samples * experts), Values(inputs[1].values.size(), -1)};
  for (int64_t sample = 0; sample < samples; ++sample) {
    int64_t length = inputs[1].spec.columns();
    int64_t first = sample * length;
    if (inputs.size() > 2) {
      first = std::llround(inputs[2].values[3 * sample]);
      length = std::llround(inputs[2].values[3 * sample + 1]);
    }
    for (int64_t token = first; token < first + length; ++token) {
      results[1][token] = static_cast<double>(sample);
      for (int64_t i = 0; i < chosen && inputs[1].values[token] >= 0; ++i)
        ++results[0][sample * experts + std::llround(inputs[0].values[token * chosen + i])];
    }
  }
  return results;
}

void add_choice_cases(Table& table) {
  const auto sort = [&](const char* name, const SortChoices& op, const Input& choices) {
    table
        .add(fmt::format("sort_choices.{}", name), just(op), {choices},
             [op](const Arrays& inputs) { return sorted_choices(op, inputs[0]); })
        .within(kExact)
        .forward_only();
  };
  sort("one", {0, 1}, distinct_choices({1}, 1, 1));
  sort("all_to_the_last", {0, 6}, distinct_choices({70}, 1, 6, 5));
  sort("a_share", {4, 3}, distinct_choices({45}, 4, 12));
  sort("none_of_its_own", {0, 2}, distinct_choices({9}, 2, 8, 2));
  sort("several_segments", {0, 130}, distinct_choices({700}, 4, 130, 3));

  const auto count = [&](const char* name, std::vector<Input> inputs) {
    table
        .add(fmt::format("count_choices.{}", name), just(CountChoices(40)), std::move(inputs),
             std::bind_front(counted_choices, 40))
        .within(kExact)
        .forward_only();
  };
  Input rows = constant(DType::i32, {0, 50, 0, 50, 1, 1, 51, 30, 2, 81, 0, 0});
  rows.spec.shape = {4, 3};
  count("padded", {distinct_choices({3, 33}, 2, 40), tokens({3, 33}, -1, 1)});
  count("packed", {distinct_choices({1, 90}, 3, 40), tokens({1, 90}, -1, 2), rows});
  table.pick_for_doctor({"sort_choices.a_share", "count_choices.packed"});
}

/// The experts `first` to `first + count - 1`, of which each token chooses `chosen` of `experts`.
struct ExpertCase {
  int64_t tokens;
  int chosen, experts, first, count;
  int idle = 0;

  SortChoices op() const { return {first, count}; }
  Input choices() const { return distinct_choices({tokens}, chosen, experts, idle); }
  SortedRows sort(Tensor choices) const {
    const Tensors sorted = record(op(), {choices});
    return {sorted[0], sorted[1], sorted[2], 0.5};
  }

  /// A token sums several rows, which were rounded at up to four times the usual size.
  Tolerance tolerance(int roundings, DType t) const {
    return Tolerance().with_roundings(2.0 * roundings * chosen, t);
  }

  /// Each token's sum of `result_of(its choice's index, the expert among these)`.
  Values sum_over_own(const Array& choices, int64_t width,
                      const std::function<Values(int64_t, int64_t)>& result_of) const {
    Values sums(tokens * width);
    for (int64_t i = 0; i < tokens * chosen; ++i) {
      const int64_t expert = std::llround(choices.values[i]) - first;
      if (expert < 0 || expert >= count) continue;
      const Values result = result_of(i, expert);
      for (int64_t j = 0; j < width; ++j) sums[i / chosen * width + j] += result[j];
    }
    return sums;
  }
};

/// One expert's weights, of `count`, times x.
Values expert_product(const Array& weights, int64_t expert, int count, const double* x) {
  const int64_t inputs = weights.spec.columns();
  Values y(weights.spec.rows() / count);
  for (int64_t i = 0; i < std::ssize(y); ++i)
    y[i] = std::inner_product(x, x + inputs, &weights.values[(expert * std::ssize(y) + i) * inputs], 0.0);
  return y;
}

// Between spreading and summing, so that the spare rows stay out of the results, and poison them if they
// leak.
void add_grouped_linear_cases(Table& table, DType t) {
  const auto row = [&](const char* name, ExpertCase c, int64_t inputs, int64_t outputs, int64_t rank = 0) {
    const auto weights = [&](int64_t rows, int64_t columns) {
      return normal(t, {c.count * rows, columns}, 0, 1 / std::sqrt(columns));
    };
    std::vector operands{normal(t, {c.tokens, inputs}), c.choices(), weights(outputs, inputs)};
    if (rank > 0)
      operands.insert(operands.end(), {weights(rank, inputs), weights(outputs, rank),
                                       normal(t, {c.tokens, 8}), weights(outputs, 8)});
    const auto recorder = [=](const Tensors& in) {
      const SortedRows rows = c.sort(in[1]);
      const GroupedWeights all = rank > 0
                                     ? GroupedWeights{in[2], in[3], in[4], spread_rows(rows, in[5]), in[6]}
                                     : GroupedWeights{in[2]};
      return Tensors{sum_rows(rows, grouped_linear(rows, spread_rows(rows, in[0]), all))};
    };
    const auto reference = [=](const Arrays& in) -> Results {
      return {c.sum_over_own(in[1], outputs, [&](int64_t choice, int64_t expert) {
        const double* x = &in[0].values[choice / c.chosen * inputs];
        Values y = expert_product(in[2], expert, c.count, x);
        if (rank == 0) return y;
        for (const Values& term :
             {expert_product(in[4], expert, c.count, expert_product(in[3], expert, c.count, x).data()),
              expert_product(in[6], expert, c.count, &in[5].values[choice / c.chosen * 8])})
          std::ranges::transform(y, term, y.begin(), std::plus());
        return y;
      })};
    };
    table.add(fmt::format("grouped_matmul.{}", name), recorder, operands, reference)
        .within(c.tolerance(rank > 0 ? 2 : 1, t));
  };
  row("one_element", {1, 1, 1, 0, 1}, 1, 1);
  row("odd_sizes", {19, 2, 5, 0, 5}, 21, 67);
  row("a_share_with_spare_rows", {23, 3, 8, 2, 3}, 24, 40);
  row("no_rows_at_all", {5, 2, 6, 0, 2, 2}, 8, 16);
  row("all_to_one_expert", {137, 1, 3, 0, 3, 2}, 16, 8);
  row("several_tiles", {3, 2, 3, 0, 3, 1}, 136, 144);
  row("adapter_and_bias", {11, 2, 4, 1, 3}, 16, 24, 8);
  row("adapter_of_odd_rank", {6, 2, 3, 0, 3}, 8, 8, 3);
  table.pick_for_doctor({"grouped_matmul.a_share"});
}

void add_expert_gate_cases(Table& table, DType t) {
  const auto row = [&](const char* name, ExpertCase c, int64_t inner, GateFormula formula) {
    const auto recorder = [=](const Tensors& in) {
      const SortedRows rows = c.sort(in[1]);
      const SortedRows by_choice{rows.offsets, rows.order, rows.places.part(0, {c.tokens * c.chosen, 1})};
      return Tensors{
          sum_rows(rows, record(ExpertGate(rows.usual_share, formula),
                                {rows.offsets, spread_rows(rows, in[0]), spread_rows(by_choice, in[2])})[0])};
    };
    const auto reference = [=](const Arrays& in) -> Results {
      return {c.sum_over_own(in[1], inner, [&](int64_t choice, int64_t /*expert*/) {
        const double* x = &in[0].values[choice / c.chosen * 2 * inner];
        const double limit = formula.limit;
        Values y(inner);
        for (int64_t i = 0; i < inner; ++i) {
          const double gate = std::min(x[formula.is_interleaved ? 2 * i : i], limit);
          const double up = std::clamp(x[formula.is_interleaved ? 2 * i + 1 : inner + i], -limit, limit);
          y[i] = in[2].values[choice] * gate / (1 + std::exp(-formula.sharpness * gate)) *
                 (up + formula.up_offset);
        }
        return y;
      })};
    };
    table
        .add(fmt::format("expert_gate.{}", name), recorder,
             {normal(t, {c.tokens, 2 * inner}), c.choices(),
              normal(DType::f32, {c.tokens * c.chosen, 1}, 0.5, 0.1)},
             reference)
        .within(c.tolerance(1, t));
  };
  // No 16-bit number equals this limit, where the slope would jump.
  const GateFormula clamped{1.702F, 1.1F, 1, true};
  row("one_element", {1, 1, 1, 0, 1}, 1, {});
  row("odd_width", {7, 2, 4, 0, 4}, 37, {});
  row("a_share", {9, 3, 6, 1, 2}, 264, {});
  row("clamped_and_interleaved", {5, 2, 4, 1, 3}, 48, clamped);
  row("interleaved_with_odd_width", {3, 2, 2, 0, 2}, 21, clamped);
  table.pick_for_doctor({"expert_gate.clamped"});
}

}  // namespace

void add_expert_rows(Table& table, DType t) {
  if (t == DType::f32) {
    add_top_k_cases(table);
    add_choice_cases(table);
  }
  add_grouped_linear_cases(table, t);
  add_expert_gate_cases(table, t);
}

}  // namespace lockstep::cases
