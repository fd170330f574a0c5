#include <array>
#include <bit>
#include <cmath>

#include <lockstep/kernels/cases/references.h>

namespace lockstep::cases {
namespace {

constexpr DType f32 = DType::f32;

// The state's integers become subnormal floats, so any relative tolerance holds them exact.
Values words_of(const UpdateState& state) {
  const auto words = std::bit_cast<std::array<float, sizeof(UpdateState) / sizeof(float)>>(state);
  return {words.begin(), words.end()};
}

void add_sum_squares_cases(Table& table, DType t) {
  if (t != f32) return;
  for (const int64_t size : {1, 7, 64, 1031, 4099, 150001}) {
    table.add("sum_squares", just(SumSquares()), {normal(t, {size})}, reference::sum_squares).forward_only();
  }
  table
      .add("sum_squares.infinity", just(SumSquares()), {cycling(t, {37}, {1, 2, -HUGE_VAL})},
           reference::sum_squares)
      .forward_only();
}

// The states after are worked out by hand. Each step starts with a scale of 64 for 16 nominal targets, so
// with 8 true targets the gradients are 32 times too large, and a sum of squares of 128² is a norm of 4.
void add_decide_update_cases(Table& table, DType t) {
  if (t != f32) return;
  const auto row = [&](const char* variant, const UpdateRules& rules, const UpdateState& before,
                       double loss_sum, double targets, double squares, const UpdateState& after,
                       UpdateLimits limits = {}) {
    const Recorder revise = [=](const Tensors& in) {
      return record_into({in[3]}, Write::accumulate, DecideUpdate(rules), {in[0], in[1], in[2], in[4]});
    };
    table
        .add(fmt::format("decide_update.{}", variant), revise,
             {constant(t, {loss_sum, targets}), constant(t, {squares}), constant(t, {0.375}),
              constant(t, words_of(before)), constant(t, {limits.loss, limits.gradient_norm})},
             [=](const Arrays&) { return Results{words_of(after)}; })
        .within(kNoCancellation)
        .forward_only();
  };
  const UpdateRules fixed{.beta1 = 0.5, .beta2 = 0.6, .nominal_targets = 16};
  const UpdateRules clipping{.beta1 = 0.5, .beta2 = 0.6, .clip_norm = 1, .nominal_targets = 16};
  const UpdateRules lenient{.beta1 = 0.5, .beta2 = 0.6, .clip_norm = 5, .nominal_targets = 16};
  const UpdateRules dynamic{.beta1 = 0.5, .beta2 = 0.6, .nominal_targets = 16, .growth_interval = 3};
  const float inf = HUGE_VALF;
  const double squares = 128 * 128;
  // loss_gradient, loss_scale, clean_steps, updates; skip, gradient_factor, learning_rate, step_size,
  // second_correction; loss, gradient_norm, targets; skipped_in_a_row, halted.
  row("plain", fixed, {4, 64, 0, 1, 1}, 20, 8, squares,
      {4, 64, 0, 2, 0, 1 / 32.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("clipped", clipping, {4, 64, 0, 1}, 20, 8, squares,
      {4, 64, 0, 2, 0, 1 / 128.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("not_clipped", lenient, {4, 64, 0, 1}, 20, 8, squares,
      {4, 64, 0, 2, 0, 1 / 32.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("clean_step", dynamic, {4, 64, 1, 1}, 20, 8, squares,
      {4, 64, 2, 2, 0, 1 / 32.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("growth", dynamic, {4, 64, 2, 1}, 20, 8, squares,
      {8, 128, 0, 2, 0, 1 / 32.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("back_off", dynamic, {4, 64, 2, 1}, 20, 8, inf, {2, 32, 0, 1, 1, 0, 0.375, 0, 0, 2.5, inf, 8});
  row("nan_gradient", dynamic, {4, 64, 2, 1}, 20, 8, NAN, {2, 32, 0, 1, 1, 0, 0.375, 0, 0, 2.5, NAN, 8});
  row("nan_loss", fixed, {4, 64, 0, 1}, NAN, 8, squares, {4, 64, 0, 1, 1, 0, 0.375, 0, 0, NAN, 4, 8, 1});
  const UpdateRules impatient{
      .beta1 = 0.5, .beta2 = 0.6, .nominal_targets = 16, .growth_interval = 3, .max_skipped = 1};
  const UpdateState skipped_once{.loss_gradient = 4, .loss_scale = 64, .updates = 1, .skipped_in_a_row = 1};
  const UpdateState halted{
      .loss_gradient = 4, .loss_scale = 64, .updates = 1, .skipped_in_a_row = 2, .halted = 1};
  row("recovers", impatient, skipped_once, 20, 8, squares,
      {4, 64, 1, 2, 0, 1 / 32.F, 0.375, 0.5, 1.25, 2.5, 4, 8});
  row("halts", impatient, skipped_once, NAN, 8, squares, {4, 64, 0, 1, 1, 0, 0.375, 0, 0, NAN, 4, 8, 2, 1});
  row("stays_halted", impatient, halted, 20, 8, squares, {4, 64, 0, 1, 1, 0, 0.375, 0, 0, 2.5, 4, 8, 2, 1});
  const UpdateState dropped{4, 64, 2, 1, 1, 0, 0.375, 0, 0, 2.5, 4, 8};
  row("spike_of_the_loss", dynamic, {4, 64, 2, 1}, 20, 8, squares, dropped, {2.4F, 5});
  row("spike_of_the_norm", dynamic, {4, 64, 2, 1}, 20, 8, squares, dropped, {3, 3.9F});
  row("unwanted_nan", impatient, skipped_once, NAN, 8, squares,
      {4, 64, 0, 1, 1, 0, 0.375, 0, 0, NAN, 4, 8, 1}, {-inf});
  row("no_targets", fixed, {4, 64, 0, 1}, 0, 0, 0, {4, 64, 0, 1, 1, 0, 0.375, 0, 0, 0, 0, 0});
  row("smallest_scale", dynamic, {0x1p-4, 1, 0, 1}, 20, 8, inf,
      {0x1p-4, 1, 0, 1, 1, 0, 0.375, 0, 0, 2.5, inf, 8, 1});
  row("largest_scale", dynamic, {0x1p20, 0x1p24, 2, 1}, 20, 8, 0,
      {0x1p20, 0x1p24, 0, 2, 0, 0x1p-23, 0.375, 0.5, 1.25, 2.5, 0, 8});
}

void add_adamw_cases(Table& table, DType working) {
  const auto row = [&](const char* variant, const AdamWOptions& options, const UpdateState& state,
                       const Input& gradient, const Input& weight, bool first_step = false) -> OpCase& {
    const Shape& shape = gradient.spec.shape;
    const Input zeros = cycling(f32, shape, {0});
    std::vector<Input> inputs{gradient, constant(f32, words_of(state)), weight,
                              first_step ? zeros : normal(f32, shape),
                              first_step ? zeros : normal(f32, shape, 1, 0.1)};
    if (working != f32) inputs.push_back(normal(working, shape));
    const Recorder revise = [=](const Tensors& in) {
      return record_into({in.begin() + 2, in.end()}, Write::accumulate, AdamW(options, working),
                         {in[0], in[1]});
    };
    return table
        .add(fmt::format("adamw.{}_working_{}", variant, name_of(working)), revise, inputs,
             reference::adamw(options, state))
        .forward_only();
  };
  const AdamWOptions options{.beta1 = 0.8, .beta2 = 0.95, .epsilon = 0.01F, .weight_decay = 0.3F};
  const UpdateState state{
      .gradient_factor = 0.75F, .learning_rate = 0.1F, .step_size = 0.25F, .second_correction = 1.5F};
  for (const int64_t size : {1, 7, 64, 1031, 40003})
    row("plain", options, state, normal(f32, {size}), normal(f32, {size}));

  const Input weight = normal(f32, {67});
  // 1 - 0.999F is off by 1.3e-5 of itself, which shows in a second moment that starts from zero.
  row("first_step", {},
      {.gradient_factor = 1, .learning_rate = 0.01F, .step_size = 0.1F, .second_correction = 31.6F},
      normal(f32, {67}), normal(f32, {67}, 4, 0.5), true)
      .within({.relative = 2e-6, .scale = 0});
  AdamWOptions adam = options;
  adam.decays_through_gradient = true;
  row("decay_in_gradient", adam, state, normal(f32, {67}), weight);
  row("zero_gradient", {.weight_decay = 0.1F}, state, cycling(f32, {67}, {0}), weight, true);
  row("overflow", options, state, normal(f32, {67}), cycling(f32, {67}, {1e5, -1e5, 1})).within({.scale = 1});
  UpdateState skipping = state;
  skipping.skip = 1;
  row("skip", options, skipping, cycling(f32, {67}, {1, NAN, HUGE_VAL}), weight).within(kExact);
}

// An element goes to its larger neighbour if its share of the way there and its draw add up to 1.
void add_stochastic_rounding_cases(Table& table, DType t) {
  if (t != DType::bf16) return;
  const RoundStochastically op(0x123456789A, int64_t{8} << 33);
  const auto by_arithmetic = [op](const Arrays& inputs) {
    Values y = inputs[0].values;
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      if (y[i] == 0 || !std::isfinite(y[i])) continue;
      const int64_t group = (op.first + i) / 8;
      const Words4 draw =
          philox(op.key, {{static_cast<uint32_t>(group), static_cast<uint32_t>(group >> 32), 5, 0}});
      const double chance = (draw.word[i % 8 / 2] >> (i % 2 * 16) & 0xFFFF) / 65536.0;
      const double spacing = std::ldexp(1, std::ilogb(y[i]) - 7);
      y[i] = std::copysign(std::floor(std::abs(y[i]) / spacing + chance) * spacing, y[i]);
    }
    return Results{y};
  };
  const auto row = [&](const char* name, const Input& x) {
    table.add(name, just(op), {x, constant(DType::i32, {5})}, by_arithmetic).within(kExact).forward_only();
  };
  row("round_stochastically", normal(f32, {4104}));
  row("round_stochastically.exact", cycling(f32, {64}, {0, 1, -0.375, HUGE_VAL, NAN}));
}

}  // namespace

void add_update_rows(Table& table, DType t) {
  add_sum_squares_cases(table, t);
  add_decide_update_cases(table, t);
  add_adamw_cases(table, t);
  add_stochastic_rounding_cases(table, t);
  if (t == DType::bf16) table.pick_for_doctor({"round_stochastically.4104"});
  table.pick_for_doctor({fmt::format("adamw.plain_working_{}_1031", name_of(t))});
  if (t == DType::f32) table.pick_for_doctor({"sum_squares.4099", "decide_update.clipped"});
}

}  // namespace lockstep::cases
