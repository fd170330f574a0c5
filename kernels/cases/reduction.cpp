#include <algorithm>

#include <lockstep/kernels/cases/general.h>

namespace lockstep::cases {
namespace {

using Axes = std::vector<int>;

Reference reduced_over(const Axes& axes, const std::string& how) {
  return [=, is_max = how == "max", is_mean = how == "mean"](const Arrays& inputs) -> Results {
    const Array& x = inputs[0];
    Shape kept = x.spec.shape;
    for (const int axis : axes) kept[(axis + kept.size()) % kept.size()] = 1;
    Values y(element_count(kept), is_max ? -HUGE_VAL : 0);
    const double weight = is_mean ? static_cast<double>(y.size()) / static_cast<double>(x.values.size()) : 1;
    for (int64_t i = 0; i < std::ssize(x.values); ++i) {
      double& total = y[broadcast_source(kept, x.spec.shape, i)];
      const double term = x.values[i];
      if (!is_max) total += weight * term;
      if (is_max && (term > total || std::isnan(term))) total = term;
    }
    return {y};
  };
}

void add_reduction_cases(Table& table, DType t) {
  using Reduction = Tensor (*)(Tensor, const Axes&, Where);
  const std::pair<std::string, Reduction> reductions[] = {{"sum", sum}, {"mean", mean}, {"max", max}};
  const std::pair<Shape, Axes> small[] = {{{}, {}},
                                          {{5}, {}},
                                          {{7}, {0}},
                                          {{3, 67}, {-1}},
                                          {{67, 3}, {0}},
                                          {{2, 3, 16}, {0, 2}},
                                          {{5, 3, 7}, {2, 0}},
                                          {{3, 4, 5}, {1}},
                                          {{2, 3, 2, 3, 2}, {1, 3}},
                                          {{3, 600}, {0}},
                                          {{600, 3}, {1}},
                                          {{9, 2, 1, 5}, {0, 1, 2, 3}}};
  // Each is cut into parts on both devices.
  const std::pair<Shape, Axes> large[] = {
      {{25003}, {0}}, {{3, 2, 5603}, {0, 2}}, {{5701, 3}, {0}}, {{513, 40}, {0}}};
  for (const auto& reduction : reductions) {
    const std::string& how = reduction.first;
    const auto row = [&](const std::string& variant, const Input& x, const Axes& axes) -> OpCase& {
      const auto call = [=, op = reduction.second](const Tensors& inputs) {
        return op(inputs[0], axes, Where::current());
      };
      std::string name = fmt::format("{}.{}over", how, variant);
      for (const int axis : axes) name += axis < 0 ? "_last" : fmt::format("_{}", axis);
      OpCase& added = table.add(name, giving(call), {x}, reduced_over(axes, how));
      return how == "max" ? added.within(kExact) : added;
    };
    for (const auto& [shape, axes] : small) row("", normal(t, shape, -1, 1), axes);
    for (const auto& [shape, axes] : large) {
      if (t != DType::f16 && how != "mean") row("", normal(t, shape, 1, 1), axes).forward_only();
    }
    const Input edges = cycling(t, {4, 40}, {-HUGE_VAL, -HUGE_VAL, 1, -HUGE_VAL, HUGE_VAL, 60000, 60000, 1});
    row("edges_", edges, {0}).forward_only();
    row("lowest_", cycling(t, {2, 40}, {-HUGE_VAL}), {1}).forward_only();
    if (t == DType::f32) row("", tokens({3, 40}, -9, 9), {1}).forward_only();
  }
  if (t == DType::f32) {
    // In a single FP32 sum, the roundings of equal terms pile up.
    for (const Shape& shape : {Shape{300000, 1}, Shape{100000, 2}}) {
      table
          .add("sum.of_equal_terms", giving([](const Tensors& x) { return sum(x[0], {0}); }),
               {unvaried(cycling(t, shape, {0.1}))}, reduced_over({0}, "sum"))
          .within({.relative = 2e-6, .scale = 0})
          .forward_only();
    }
  }
  table
      .add("max.three_tie", gradient_of([](const Tensors& x) { return max(x[0], {0}); }),
           {constant(t, {5, 1, 5, 5}), constant(t, {6})}, [](const Arrays&) { return Results{{2, 0, 2, 2}}; })
      .within(kExact)
      .forward_only();
}

Reference softmax_of_rows(bool is_log) {
  return [=](const Arrays& inputs) -> Results {
    Values y = inputs[0].values;
    const int64_t columns = inputs[0].spec.columns();
    for (auto row = y.begin(); row != y.end(); row += columns) {
      const std::span<double> values(row, columns);
      const double largest = std::ranges::max(values);
      double total = 0;
      for (const double value : values) total += std::exp(value - largest);
      for (double& value : values)
        value = is_log ? value - largest - std::log(total) : std::exp(value - largest) / total;
    }
    return {y};
  };
}

Results first_largest(const Arrays& inputs) {
  Values indices;
  const int64_t columns = inputs[0].spec.columns();
  for (auto row = inputs[0].values.begin(); row != inputs[0].values.end(); row += columns) {
    auto best = std::find_if(row, row + columns, [](double value) { return std::isnan(value); });
    if (best == row + columns) best = std::max_element(row, row + columns);
    indices.push_back(static_cast<double>(best - row));
  }
  return {indices};
}

void add_class_cases(Table& table, DType t) {
  const Shape shapes[] = {{}, {7}, {2, 3, 16}, {5, 67}, {3, 2500}};
  for (const bool is_log : {false, true}) {
    const std::string name = is_log ? "log_softmax" : "softmax";
    const Recorder call =
        giving([=](const Tensors& x) { return is_log ? log_softmax(x[0]) : softmax(x[0]); });
    const Reference reference = softmax_of_rows(is_log);
    for (const Shape& shape : shapes) {
      // The gradient of the logarithm multiplies the rounding of the result by the sum of a row of dy.
      table.add(name + ".of", call, {normal(t, shape, 0, 2)}, reference)
          .within(is_log ? Tolerance{.scale = 8} : Tolerance());
    }
    table.add(name + ".far_out", call, {cycling(t, {3, 19}, {1e4, -1e4, 9992, -HUGE_VAL, 0})}, reference)
        .within({.scale = 1e-3})
        .forward_only();
    table
        .add(name + ".undefined", call,
             {cycling(t, {2, 3}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 1, HUGE_VAL, 2})}, reference)
        .forward_only();
  }

  const auto argmax_row = [&](const char* name, const Input& x) {
    table
        .add(name, giving([](const Tensors& inputs) { return lockstep::argmax(inputs[0]); }), {x},
             first_largest)
        .within(kExact)
        .forward_only();
  };
  for (const Shape& shape : shapes) argmax_row("argmax.of", normal(t, shape, -9, 1));
  argmax_row("argmax.ties", cycling(t, {5, 601}, {1, 2, 3, 3, 0, 1, 2, 2, 1, 0, 1, 3, 1}));
  argmax_row("argmax.nans", cycling(t, {3, 19}, {HUGE_VAL, 2, 1, 0, 1, 2, NAN}));
  argmax_row("argmax.lowest", cycling(t, {2, 19}, {-HUGE_VAL}));
  if (t != DType::f32) return;
  argmax_row("argmax.late", {{t, {70001}}, [](int64_t i, Random&) {
                               return i == 65535 || i == 65544 || i == 70000 ? 1 : 0;
                             }});
  argmax_row("argmax.last", {{t, {70001}}, [](int64_t i, Random&) { return i; }});

  constexpr int kClasses = 11;
  const auto indicators = [](const Arrays& inputs) {
    Values y(inputs[0].values.size() * kClasses);
    for (size_t i = 0; i < y.size(); ++i)
      y[i] = inputs[0].values[i / kClasses] == static_cast<double>(i % kClasses) ? 1 : 0;
    return Results{y};
  };
  for (const Shape& shape : {Shape{}, Shape{3, 40}, Shape{1600}}) {
    table
        .add("one_hot.of", giving([](const Tensors& x) { return one_hot(x[0], kClasses); }),
             {tokens(shape, -2, kClasses + 1)}, indicators)
        .within(kExact)
        .forward_only();
  }
}

}  // namespace

void add_reduction_rows(Table& table, DType t) {
  add_reduction_cases(table, t);
  add_class_cases(table, t);
  table.pick_for_doctor({"sum.over_0_3x600", "max.over_1_600x3", "softmax.of_5x67", "argmax.of_5x67"});
  if (t == DType::f32) table.pick_for_doctor({"one_hot.of_3x40"});
}

}  // namespace lockstep::cases
