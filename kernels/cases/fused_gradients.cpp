#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>

// The backward kernels that do the work of two ops in one pass.
namespace lockstep::cases {
namespace {

Values sum_of_rounded_rows(const TensorSpec& spec, const Values& values) {
  return reference::column_sum({{spec, rounded(values, spec.dtype)}})[0];
}

Reference summing_activation_backward(ActivationKind kind) {
  return [=](const Arrays& inputs) -> Results {
    constexpr double kNudge = 1e-6;
    const auto nudged = [&](double step) {
      Array x = inputs[1];
      for (double& value : x.values) value += step;
      return reference::activation(kind)({x})[0];
    };
    const Values above = nudged(kNudge);
    const Values below = nudged(-kNudge);
    Values dx = inputs[0].values;
    for (size_t i = 0; i < dx.size(); ++i) dx[i] *= (above[i] - below[i]) / (2 * kNudge);
    return {dx, sum_of_rounded_rows(inputs[0].spec, dx)};
  };
}

Reference summing_norm_backward(NormKind kind) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [spec, dy] = inputs[0];
    const int64_t width = spec.columns();
    const Values& gain = inputs[2].values;
    Values dx = inputs.size() == 5 ? inputs[4].values : Values(dy.size());
    Values dgain(width);
    for (int64_t row = 0; row < spec.rows(); ++row) {
      const double scale = inputs[3].values[2 * row + 1];
      const auto g = [&](int64_t i) { return dy[row * width + i] * gain[i]; };
      const auto n = [&](int64_t i) {
        return (inputs[1].values[row * width + i] - inputs[3].values[2 * row]) * scale;
      };
      double sum_g = 0;
      double sum_gn = 0;
      for (int64_t i = 0; i < width; ++i) {
        sum_g += kind == NormKind::layer ? g(i) : 0;
        sum_gn += g(i) * n(i);
        dgain[i] += dy[row * width + i] * n(i);
      }
      for (int64_t i = 0; i < width; ++i)
        dx[row * width + i] += scale * (g(i) - (sum_g + n(i) * sum_gn) / static_cast<double>(width));
    }
    Results results{dx, dgain};
    if (kind == NormKind::layer) results.push_back(reference::column_sum(inputs)[0]);
    results.push_back(sum_of_rounded_rows(spec, dx));
    return results;
  };
}

void add_bias_gradient_cases(Table& table, DType t) {
  // A term that lies halfway between two values of the type may be rounded to either.
  const Tolerance of_rounded_terms = Tolerance().with_roundings(2, t);
  for (const Shape& shape : std::vector<Shape>{{1, 1}, {2, 3, 16}, {531, 5}, {290, 72}, {2, 8200}}) {
    for (const ActivationKind kind : {ActivationKind::gelu_tanh, ActivationKind::silu}) {
      const ActivationBackward op(kind, 0, /*sums_columns=*/true);
      table
          .add(fmt::format("bias_gradient.{}", op.name()), just(op),
               {normal(t, shape), normal(t, shape, 0, 2)}, summing_activation_backward(kind))
          .within(of_rounded_terms)
          .forward_only();
    }
    const Input x = normal(t, shape);
    for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
      const NormBackward op(kind, /*sums_columns=*/true);
      std::vector<Input> inputs{x, x, normal(t, {shape.back()}, 1, 0.5),
                                normal(DType::f32, {x.spec.rows(), 2}, 0.7, 0.1)};
      if (shape.back() != 16) inputs.push_back(x);  // the residual's gradient
      table.add(fmt::format("bias_gradient.{}", op.name()), just(op), inputs, summing_norm_backward(kind))
          .within(of_rounded_terms)
          .forward_only();
    }
  }
}

Reference stats_and_gradient(VocabularyShard shard) {
  return [=](const Arrays& inputs) -> Results {
    const Values stats = reference::logit_stats(shard)(inputs)[0];
    Array lse;
    lse.values.resize(stats.size() / 2);
    for (size_t row = 0; row < lse.values.size(); ++row) lse.values[row] = stats[2 * row];
    return {stats, reference::logit_gradient(shard)({inputs[0], lse, inputs[1], inputs[2]})[0]};
  };
}

void add_one_pass_logit_cases(Table& table, DType t) {
  const auto row = [&](const char* variant, int32_t vocabulary, int64_t columns, const Values& targets) {
    // The padding is large enough to ruin any maximum or sum that takes it in.
    const Input x{{t, {std::ssize(targets), columns}}, [=](int64_t index, Random& random) {
                    return index % columns < vocabulary ? 2 * random.normal() : 1e4;
                  }};
    const LogitStatsAndGradient op(vocabulary);
    table
        .add(fmt::format("cross_entropy.one_pass_{}", variant), just(op),
             {x, constant(DType::i32, targets), cycling(DType::f32, {1}, {48})}, stats_and_gradient(op.shard))
        .within(kNoCancellation)
        .forward_only();
  };
  row("whole", 16, 16, {0, 15, 7});
  row("whole", 5003, 5003, {5002, -1, 40});
  row("padded", 33, 64, {0, 32, -1, 17, -100, 31});
  row("padded", 9001, 9024, {9000, 3});
  if (t == DType::bf16) row("beyond_shared_memory", 120001, 120064, {120000});
}

}  // namespace

void add_fused_gradients_rows(Table& table, DType t) {
  add_bias_gradient_cases(table, t);
  add_one_pass_logit_cases(table, t);
  table.pick_for_doctor({"bias_gradient.silu_290x72", "bias_gradient.layer_norm_290x72",
                         "cross_entropy.one_pass_whole_3x5003"});
}

}  // namespace lockstep::cases
