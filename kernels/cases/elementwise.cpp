#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

namespace lockstep::cases {
namespace {

constexpr std::pair<const char*, ActivationKind> kActivations[] = {{"gelu_tanh", ActivationKind::gelu_tanh},
                                                                   {"gelu_erf", ActivationKind::gelu_erf},
                                                                   {"relu", ActivationKind::relu},
                                                                   {"silu", ActivationKind::silu}};

// Halfway between two BF16 values and two FP16 values, towards an odd and an even one, and just past that;
// FP16's subnormals; both sides of where each type overflows.
Values rounding_edges() {
  return {1 + 0x1p-8,
          1 + 0x3p-8,
          -1 - 0x1p-8,
          1 + 0x1p-8 + 0x1p-23,
          2 - 0x1p-9,  //
          1 + 0x1p-11,
          -1 - 0x3p-11,
          2 - 0x1p-12,
          1 + 0x1p-11 + 0x1p-23,
          0,  //
          0x1p-24,
          0x1p-25,
          0x3p-25,
          -0x1.ffcp-15,
          0x1p-20,  //
          65504,
          65519,
          65520,
          -1e5,
          0x1.fffffep127,
          HUGE_VAL,
          -HUGE_VAL,
          -0x1.fep127};
}

void add_basic_cases(Table& table, DType t) {
  for (const int64_t size : {1, 7, 64, 257, 4099, 40003}) {
    table.add("add", just(Add()), {normal(t, {size}), normal(t, {size})}, reference::add).within(kExact);
    for (const DType to : kPrecisions) {
      if (size > 5000 && to != DType::f32 && t != DType::f32) continue;
      table
          .add(fmt::format("cast.to_{}", name_of(to)), just(Cast(to)), {normal(t, {size})},
               reference::identity)
          .within(kExact);
    }
  }
  for (const DType to : kPrecisions) {
    table
        .add(fmt::format("cast.edges_to_{}", name_of(to)), just(Cast(to)),
             {cycling(t, {95}, rounding_edges())}, reference::identity)
        .within(kExact)
        .forward_only();
  }
  const Input large = cycling(t, {37}, {40000, -40000, 1});
  table.add("add.overflow", just(Add()), {large, large}, reference::add).within(kExact).forward_only();
}

// A row's input only gives the graph and the result's type and shape.
void add_zeros_cases(Table& table, DType t) {
  const auto zeros_like = [](const Tensors& inputs) -> Tensors {
    const Tensor zeros = Tensor::empty(inputs[0].graph(), inputs[0].spec());
    zeros.graph().nodes.push_back(
        {.op = std::make_shared<Zeros>(zeros.spec()), .outputs = {zeros.id()}, .accumulates = {false}});
    return {zeros};
  };
  const auto wanted = [](const Arrays& inputs) { return Results{Values(inputs[0].values.size())}; };
  for (const Shape& shape : std::vector<Shape>{{1}, {3, 67}, {40003}}) {
    table.add("zeros", zeros_like, {normal(t, shape)}, wanted).within(kExact).forward_only();
  }
}

void add_activation_cases(Table& table, DType t) {
  const Values far_out{-1e4, -200, -90, -20, -9, -5, -1e-3, 1e-3, 5, 9, 20, 90, 1e4};
  for (const auto& [name, kind] : kActivations) {
    for (const Shape& shape : std::vector<Shape>{{1}, {4, 16}, {3, 67}, {2, 5003}}) {
      table.add(fmt::format("activation.{}", name), just(Activation(kind)), {normal(t, shape, 0, 2)},
                reference::activation(kind));
    }
    table
        .add(fmt::format("activation.{}_far_out", name), just(Activation(kind)), {cycling(t, {41}, far_out)},
             reference::activation(kind))
        .within({.scale = 1});
  }
  for (const Shape& shape : std::vector<Shape>{{1, 2}, {3, 14}, {2, 3, 32}, {67, 66}, {5, 514}, {3, 10000}}) {
    table.add("swiglu", just(SwiGlu()), {normal(t, shape, 0, 2)}, reference::glu(ActivationKind::silu));
    constexpr ActivationKind kGelu = ActivationKind::gelu_tanh;
    table.add("glu.gelu", just(SwiGlu(kGelu)), {normal(t, shape, 0, 2)}, reference::glu(kGelu));
  }
  table
      .add("swiglu.overflow", just(SwiGlu()), {cycling(t, {3, 38}, {300, -300, 400, 1, 500})},
           reference::glu(ActivationKind::silu))
      .within({.scale = 1})
      .forward_only();
}

void add_dropout_cases(Table& table, DType t) {
  const auto row = [&](const char* name, DropoutSite site, const Input& x, int first_sample) -> OpCase& {
    return table.add(name, just(Dropout(site)), {x, dropout_counters(first_sample)}, reference::dropout(site))
        .within(kNoCancellation);
  };
  // Samples of one element, of whole groups, and of sizes at which groups would straddle them.
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {19}, {3, 2, 16}, {5, 13}, {2, 7, 37}, {3, 5001}}) {
    row("dropout", {0.25F, 3}, normal(t, shape), 0);
  }
  row("dropout.later_samples", {0.1F, 65535}, normal(t, {4, 264}), 1000003);
  row("dropout.nearly_all", {0.9F, 1}, normal(t, {2, 301}), 5);
  row("dropout.overflow", {0.5F, 1}, cycling(t, {2, 19}, {40000, -40000}), 0).forward_only();
}

void add_dropout_window_cases(Table& table, DType t) {
  constexpr DropoutSite kSite{0.3F, 7};
  const auto row = [&](const std::string& name, Dropout::Window window, const Shape& shape) {
    table
        .add("dropout.window_" + name, just(Dropout(kSite, window)), {normal(t, shape), dropout_counters(11)},
             reference::dropout(kSite, window))
        .within(kNoCancellation);

    // The same bits as that slice of a whole batch, on the same device: the two must cancel exactly.
    const auto difference = [=](const Tensors& inputs) -> Tensors {
      const Tensor whole = dropout(inputs[0], kSite, inputs[2]);
      const Tensor negated =
          record(Dropout(kSite, window), {inputs[1].part(window.first, shape), inputs[2]})[0];
      return {whole.part(window.first, shape) + negated};
    };
    const int64_t count = element_count(shape);
    const auto batch = [&](double sign) -> Input {
      return {{t, {(window.first + count) / window.sample_size + 1, window.sample_size}},
              [=](int64_t index, Random&) { return sign * (2 + std::sin(index)); },
              /*varies=*/false};
    };
    table
        .add("dropout.slice_" + name, difference, {batch(1), batch(-1), dropout_counters(11)},
             [=](const Arrays&) { return Results{Values(count)}; })
        .within(kExact)
        .forward_only();
  };
  row("whole_samples", {48, 96}, {2, 48});
  row("inside_a_sample", {1000, 1264}, {3, 24});
  row("across_samples", {264, 520}, {41, 16});
  row("of_tiny_samples", {8, 40}, {7, 8});
  row("ending_inside_a_group", {40, 72}, {3, 19});
  row("ending_inside_a_pack", {40, 72}, {3, 20});
  row("of_one_element", {16, 24}, {1});
  row("for_several_threads", {7000, 6008}, {17000});
}

}  // namespace

void add_elementwise_rows(Table& table, DType t) {
  add_basic_cases(table, t);
  add_zeros_cases(table, t);
  add_activation_cases(table, t);
  add_dropout_cases(table, t);
  add_dropout_window_cases(table, t);
  table.pick_for_doctor({"add.4099", "cast.to_fp32_4099", "zeros.3x67", "activation.gelu_tanh_3x67",
                         "swiglu.5x514", "dropout.later_samples"});
}

}  // namespace lockstep::cases
