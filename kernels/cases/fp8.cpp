#include <algorithm>
#include <cmath>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep::cases {
namespace {

// The host's conversion stands for the types here: tests/kernels/fp8_test.cpp holds it to PyTorch's.
Results scaled_to_fp8(const ToFp8& op, const Values& exact, int64_t rows) {
  Values x = rounded(exact, DType::bf16);
  double largest = 0;
  for (const double value : x) largest = std::fmax(largest, std::abs(value));
  const double limit = op.dtype == DType::e4m3 ? 448 : 57344;
  const double scale =
      std::isinf(largest) ? NAN : std::exp2(std::ceil(std::log2(std::max(largest, 0x1p-80) / limit)));
  for (double& value : x) value /= scale;
  Results results{{scale}};
  if (op.by_rows) results.push_back(x);
  if (!op.transposed) return results;
  const int64_t columns = std::ssize(x) / rows;
  const int64_t padded = round_up(rows, kFp8Alignment);
  Values& transposed = results.emplace_back(padded * columns);
  for (int64_t i = 0; i < std::ssize(x); ++i) transposed[i % columns * padded + i / columns] = x[i];
  return results;
}

void add_casts_to_fp8(Table& table, DType format) {
  using Source = std::function<Values(const Arrays&)>;
  const auto row = [&](const char* variant, const ToFp8& op, std::vector<Input> inputs,
                       const Source& source) {
    table
        .add(fmt::format("to_fp8.{}_{}", name_of(format), variant), just(op), std::move(inputs),
             [=](const Arrays& in) { return scaled_to_fp8(op, source(in), in[0].spec.rows()); })
        .within(kExact)
        .forward_only();
  };
  constexpr DType kWide = DType::bf16;
  const Source same = [](const Arrays& in) { return in[0].values; };
  const ToFp8 both(format, true, true);
  row("one_row", {format, true, false}, {normal(kWide, {16})}, same);
  row("transposed", {format, false, true}, {normal(kWide, {3, 7, 48}, 0, 1e-6)}, same);
  row("several_tiles", both, {normal(kWide, {131, 144}, 0, 300)}, same);
  row("zeros", both, {normal(kWide, {2, 16}, 0, 0)}, same);
  row("just_fits", both, {cycling(kWide, {2, 32}, {-448, 17, 19, 0x1p-10, 0x1.8p-10, -0x1p-24})}, same);
  row("just_too_large", both, {cycling(kWide, {2, 32}, {450, 1, -3})}, same);
  row("infinity", both, {cycling(kWide, {2, 16}, {1, 2, -HUGE_VAL})}, same);

  // With a ReLU, which is exact on every device.
  constexpr ActivationKind kRelu = ActivationKind::relu;
  const auto on = [](double x) { return x < 0 ? 0 : x; };
  row("activated", {format, true, true, std::make_shared<Activation>(kRelu)}, {normal(kWide, {19, 80})},
      [=](const Arrays& in) {
        Values y = in[0].values;
        std::ranges::transform(y, y.begin(), on);
        return y;
      });
  constexpr int64_t kHalf = 80;
  const auto gate_of = [](int64_t i) { return i + i / kHalf * kHalf; };
  row("gated", {format, true, true, std::make_shared<SwiGlu>(kRelu)}, {normal(kWide, {70, 2 * kHalf})},
      [=](const Arrays& in) {
        const Values& x = in[0].values;
        Values y(x.size() / 2);
        for (int64_t i = 0; i < std::ssize(y); ++i) y[i] = on(x[gate_of(i)]) * x[gate_of(i) + kHalf];
        return y;
      });
  Input gate_and_up = normal(kWide, {70, 2 * kHalf});
  gate_and_up.varies = false;
  row("gate_gradients", {format, true, true, std::make_shared<SwiGluBackward>(kRelu)},
      {normal(kWide, {70, kHalf}), gate_and_up}, [=](const Arrays& in) {
        const Values& x = in[1].values;
        Values dx(x.size());
        for (int64_t i = 0; const double dy : in[0].values) {
          const int64_t gate = gate_of(i++);
          dx[gate] = dy * x[gate + kHalf] * (x[gate] > 0 ? 1 : 0);
          dx[gate + kHalf] = dy * on(x[gate]);
        }
        return dx;
      });
}

Results scaled_product(const Arrays& in) {
  const int64_t n = in[1].spec.rows();
  const int64_t k = in[1].spec.columns();
  Values y(in[0].spec.rows() * n);
  for (int64_t at = 0; at < std::ssize(y); ++at) {
    for (int64_t i = 0; i < k; ++i) y[at] += in[0].values[at / n * k + i] * in[1].values[at % n * k + i];
    y[at] = y[at] * in[2].values[0] * in[3].values[0] + (in.size() == 5 ? in[4].values[at % n] : 0);
  }
  return {y};
}

}  // namespace

void add_fp8_rows(Table& table, DType t) {
  if (t != DType::bf16) return;
  add_casts_to_fp8(table, DType::e4m3);
  add_casts_to_fp8(table, DType::e5m2);
  const auto multiply = [&](const char* variant, DType first, MatMul::Sizes sizes, DType result,
                            bool has_bias) {
    std::vector inputs{normal(first, {sizes.m, sizes.k}), normal(DType::e4m3, {sizes.n, sizes.k}),
                       constant(DType::f32, {0.25}), constant(DType::f32, {2})};
    if (has_bias) inputs.push_back(normal(t, {sizes.n}));
    // FP8 tensor cores keep about 14 bits in their short sums.
    table.add(fmt::format("fp8_matmul.{}", variant), just(ScaledMatMul(result)), inputs, scaled_product)
        .within(Tolerance().with_roundings(has_bias ? 1 : 0.25, t))
        .forward_only();
  };
  multiply("forward", DType::e4m3, {37, 48, 160}, t, false);
  multiply("bias", DType::e4m3, {5, 32, 16}, t, true);
  multiply("input_gradient", DType::e5m2, {1, 16, 48}, t, false);
  multiply("weight_gradient", DType::e5m2, {32, 80, 272}, DType::f32, false);
  table.pick_for_doctor({"to_fp8.e4m3_gated", "to_fp8.e5m2_gate_gradients", "fp8_matmul.forward",
                         "fp8_matmul.weight_gradient"});
}

}  // namespace lockstep::cases
