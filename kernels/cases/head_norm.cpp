#include <cmath>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/attention/head_norm.h>

namespace lockstep::cases {
namespace {

Reference normalised_heads(HeadLayout layout, double epsilon, double gain_offset) {
  return [=](const Arrays& inputs) -> Results {
    Values y = inputs[0].values;
    for (int64_t start = 0; start < std::ssize(y); start += layout.head_dim) {
      const int64_t head = start % layout.packed_width() / layout.head_dim;
      if (head >= layout.heads + layout.kv_heads) continue;
      double* x = &y[start];
      const double* gain = inputs[head < layout.heads ? 1 : 2].values.data();
      double squares = 0;
      for (int i = 0; i < layout.head_dim; ++i) squares += x[i] * x[i];
      const double rms = std::sqrt(squares / layout.head_dim + epsilon);
      for (int i = 0; i < layout.head_dim; ++i) x[i] *= (gain[i] + gain_offset) / rms;
    }
    return {y};
  };
}

}  // namespace

void add_head_norm_rows(Table& table, DType t) {
  const auto row = [&](const char* variant, HeadLayout layout, Shape shape, float epsilon = 1e-6F,
                       double deviation = 1, float offset = 0) {
    shape.push_back(layout.packed_width());
    const Input gain = normal(t, {layout.head_dim}, 1, 0.3);
    table.add(
        fmt::format("head_norm.{}", variant),
        [=](const Tensors& in) {
          return Tensors{normalise_heads(in[0], in[1], in[2], layout, epsilon, offset)};
        },
        {normal(t, shape, 0, deviation), gain, gain}, normalised_heads(layout, epsilon, offset));
  };
  row("one_element", {1, 1, 1}, {1}, 0.5F);
  row("grouped", {4, 2, 8}, {2, 3});
  row("odd_heads", {3, 3, 37}, {1, 2});
  row("several_to_a_warp", {3, 1, 48}, {7});
  row("qwen3", {2, 1, 128}, {1, 3});
  row("largest_heads", {1, 1, kMaxHeadDim}, {2});
  row("many_tokens", {5, 1, 4}, {67});
  row("epsilon_matters", {2, 1, 16}, {3}, 0.01F, 0.05);
  row("gain_offset", {3, 1, 37}, {2}, 1e-6F, 1, 1);
  row("zeros", {2, 1, 16}, {2}, 0.01F, 0);
  row("squares_overflow_fp16", {2, 1, 16}, {3}, 1e-6F, 1000);
  table.pick_for_doctor({"head_norm.qwen3"});
}

}  // namespace lockstep::cases
