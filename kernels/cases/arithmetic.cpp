#include <lockstep/kernels/cases/general.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>

namespace lockstep::cases {
namespace {

using Scalar = double (*)(double a, double b, double c);

Reference at_each_element(Scalar formula) {
  return [=](const Arrays& inputs) -> Results {
    Shape shape(8, 1);
    for (const Array& input : inputs) {
      auto size = shape.end() - std::ssize(input.spec.shape);
      for (const int64_t own : input.spec.shape) {
        *size = std::max(*size, own);
        ++size;
      }
    }
    Values y(element_count(shape));
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      double x[3] = {};
      for (size_t k = 0; k < inputs.size(); ++k) {
        const bool is_whole = inputs[k].values.size() == y.size();
        x[k] = inputs[k].values[is_whole ? i : broadcast_source(inputs[k].spec.shape, shape, i)];
      }
      y[i] = formula(x[0], x[1], x[2]);
    }
    return {y};
  };
}

double larger_or_nan(double a, double b) {
  return std::isnan(a) || std::isnan(b) ? NAN : std::max(a, b);
}

struct OfTwo {
  std::string name;
  Tensor (*op)(const Operand&, const Operand&);
  Scalar formula;
  bool has_gradient = true;
};

void add_binary_cases(Table& table, DType t) {
  const OfTwo binaries[] = {
      {"plus", operator+, [](double a, double b, double) { return a + b; }},
      {"minus", operator-, [](double a, double b, double) { return a - b; }},
      {"times", operator*, [](double a, double b, double) { return a * b; }},
      {"over", operator/, [](double a, double b, double) { return a / b; }},
      {"maximum", maximum, [](double a, double b, double) { return larger_or_nan(a, b); }},
      {"minimum", minimum, [](double a, double b, double) { return -larger_or_nan(-a, -b); }},
      {"greater", greater, [](double a, double b, double) { return a > b ? 1.0 : 0.0; }, false},
      {"equal", equal, [](double a, double b, double) { return a == b ? 1.0 : 0.0; }, false}};
  for (const OfTwo& binary : binaries) {
    const auto row = [&](const std::string& variant, const Input& a, const Input& b) -> OpCase& {
      OpCase& added = table.add("arithmetic." + binary.name + "_" + variant,
                                giving([op = binary.op](const Tensors& x) { return op(x[0], x[1]); }), {a, b},
                                at_each_element(binary.formula));
      return binary.has_gradient ? added.within(kExact) : added.within(kExact).forward_only();
    };
    std::vector<std::pair<Shape, Shape>> shapes{{{3, 67}, {3, 67}}, {{3, 1, 5}, {4, 1}}};
    if (binary.name == "minus" || binary.name == "times") {
      shapes.insert(shapes.end(), {{{}, {}},
                                   {{1}, {1, 1}},
                                   {{5, 16}, {16}},
                                   {{7, 1}, {7, 24}},
                                   {{1300}, {}},
                                   {{2, 3, 4, 5}, {3, 1, 1}},
                                   {{2, 1, 2, 1, 2, 1, 2, 1}, {2, 1, 2, 1, 2, 1, 2}}});
    }
    if (binary.name == "times" && t != DType::f16) shapes.push_back({{33, 515}, {515}});
    for (const auto& [a, b] : shapes)
      row(sizes_label(b) + "_with", normal(t, a, 2, 1), normal(t, b, 2, 0.25));
    row("ties", cycling(t, {19}, {1, 2, 3}), cycling(t, {19}, {2, 1}));
    row("fp32", normal(t, {2, 19}), normal(DType::f32, {19}, 2, 0.25));
    row("int32", normal(t, {2, 19}), tokens({2, 19}, 1, 3));
    row("edges", cycling(t, {7, 1}, {0, -0.0, 1, 60000, HUGE_VAL, -HUGE_VAL, NAN}),
        cycling(t, {6}, {0, -1, 60000, HUGE_VAL, -HUGE_VAL, NAN}))
        .forward_only();
  }
  table
      .add("arithmetic.numbers",
           giving([](const Tensors& x) { return maximum(3 / -(2 - x[0] * 0.5), -1.5) + 1; }),
           {cycling(t, {21}, {-4, -2, 1, 8, 12})}, at_each_element([](double a, double, double) {
             return larger_or_nan(3 / -(2 - a * 0.5), -1.5) + 1;
           }))
      .within(Tolerance().with_roundings(2, t));
  table.add("arithmetic.one_operand_twice", giving([](const Tensors& x) { return x[0] * x[0]; }),
            {normal(t, {21})}, at_each_element([](double a, double, double) { return a * a; }));
  table
      .add(fmt::format("cast.to_{}", name_of(t)), giving([t](const Tensors& x) { return cast(x[0], t); }),
           {tokens({3, 67}, -70000, 70000)}, at_each_element([](double a, double, double) { return a; }))
      .within(kExact)
      .forward_only();
}

void add_choice_cases(Table& table, DType t) {
  const Recorder choose = giving([](const Tensors& x) { return if_else(x[0], x[1], x[2]); });
  const Reference chosen = at_each_element([](double a, double b, double c) { return a != 0 ? b : c; });
  const std::string type(name_of(t));
  table.add("if_else." + type, choose, {tokens({3, 1}, -1, 1), normal(t, {3, 19}), normal(t, {19})}, chosen)
      .within(kExact);
  table
      .add("if_else.past_nans", choose,
           {cycling(t, {19}, {0, 0.5, -0.0, NAN}), cycling(t, {19}, {NAN, 1}),
            cycling(t, {19}, {2, HUGE_VAL})},
           chosen)
      .within(kExact)
      .forward_only();
  table
      .add("if_else.numbers",
           giving([](const Tensors& x) { return if_else(x[0], x[0], 0) * if_else(x[0], 4, -2); }),
           {cycling(t, {19}, {0, 1, -3})}, at_each_element([](double a, double, double) { return 4 * a; }))
      .within(kExact)
      .forward_only();
  table.add("if_else.by_comparison",
            giving([](const Tensors& x) { return if_else(greater(x[0], 0), x[0], 0.5); }), {normal(t, {19})},
            at_each_element([](double a, double, double) { return a > 0 ? a : 0.5; }));

  const OneResult commit = [](const Tensors& x) {
    assign_unless(x[0], x[1], x[2]);
    return x[1];
  };
  for (const int skip : {0, 1}) {
    table
        .add(fmt::format("assign_unless.{}_{}", skip, type), giving(commit),
             {tokens({1}, skip, skip), normal(t, {531}), normal(t, {531})}, chosen)
        .within(kExact)
        .forward_only();
  }
}

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

double soft_plus(double x) {
  return x > 40 ? x : std::log1p(std::exp(x));
}

struct OfOne {
  std::string name;
  Tensor (*op)(Tensor, Where);
  Scalar formula;
  Scalar gradient;  // of (x, dy)
};

void add_function_cases(Table& table, DType t) {
  const OfOne functions[] = {
      {"abs", abs, [](double x, double, double) { return std::abs(x); },
       [](double x, double dy, double) { return x == 0 ? 0 : std::copysign(1, x) * dy; }},
      {"sign", sign,
       [](double x, double, double) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); },
       [](double, double, double) { return 0.0; }},
      {"sqrt", sqrt, [](double x, double, double) { return std::sqrt(x); },
       [](double x, double dy, double) { return dy / 2 / std::sqrt(x); }},
      {"exp", exp, [](double x, double, double) { return std::exp(x); },
       [](double x, double dy, double) { return dy * std::exp(x); }},
      {"expm1", expm1, [](double x, double, double) { return std::expm1(x); },
       [](double x, double dy, double) { return dy * std::exp(x); }},
      {"log", log, [](double x, double, double) { return std::log(x); },
       [](double x, double dy, double) { return dy / x; }},
      {"softplus", softplus, [](double x, double, double) { return soft_plus(x); },
       [](double x, double dy, double) { return dy * logistic(x); }},
      {"sigmoid", sigmoid, [](double x, double, double) { return logistic(x); },
       [](double x, double dy, double) { return dy * logistic(x) * logistic(-x); }},
      {"tanh", tanh, [](double x, double, double) { return std::tanh(x); },
       [](double x, double dy, double) { return dy / std::pow(std::cosh(x), 2); }},
      {"mish", mish, [](double x, double, double) { return x * std::tanh(soft_plus(x)); },
       [](double x, double dy, double) {
         return dy * (std::tanh(soft_plus(x)) + x * logistic(x) / std::pow(std::cosh(soft_plus(x)), 2));
       }},
      {"leaky_relu", [](Tensor x, Where) { return leaky_relu(x, 0.25); },
       [](double x, double, double) { return x > 0 ? x : x / 4; },
       [](double x, double dy, double) { return x > 0 ? dy : dy / 4; }}};
  const Values finite{-6e4, -200, -80, -30,   -9, -0.3, -1e-3, -1e-20, 0,  1e-30,
                      1e-5, 0.4,  1,   1.001, 9,  19,   21,    88,     89, 6e4};
  Values edges = finite;
  edges.insert(edges.end(), {-0.0, 3e38, -3e38, HUGE_VAL, -HUGE_VAL, NAN, 1e-40});

  for (const OfOne& function : functions) {
    const std::string name = "function." + function.name;
    const OneResult call = [op = function.op](const Tensors& x) { return op(x[0], Where::current()); };
    const Reference reference = at_each_element(function.formula);
    const bool needs_positive = function.name == "sqrt" || function.name == "log";
    for (const Shape& shape : {Shape{}, Shape{8, 16}, Shape{3, 201}}) {
      table.add(name, giving(call), {needs_positive ? normal(t, shape, 3, 0.5) : normal(t, shape, 0, 2)},
                reference);
    }
    table.add(name + "_edges", giving(call), {cycling(t, {61}, edges)}, reference)
        .within(kNoCancellation)
        .forward_only();
    if (t != DType::f32) continue;
    table
        .add(name + "_slope_at_edges", gradient_of(call),
             {unvaried(cycling(t, {43}, finite)), unvaried(cycling(t, {43}, {1, -2, 1}))},
             at_each_element(function.gradient))
        .within(kNoCancellation)
        .forward_only();
  }
}

}  // namespace

void add_arithmetic_rows(Table& table, DType t) {
  add_binary_cases(table, t);
  add_choice_cases(table, t);
  add_function_cases(table, t);
  table.pick_for_doctor({"function.exp_3x201"});
}

}  // namespace lockstep::cases
