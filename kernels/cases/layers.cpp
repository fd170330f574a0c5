#include <cmath>

#include <lockstep/kernels/cases/references.h>

namespace lockstep::cases {
namespace {

void add_matmul_cases(Table& table, DType t) {
  const auto row = [&](const char* name, const MatMul& op, std::vector<Input> inputs) -> OpCase& {
    return table.add(name, just(op), std::move(inputs), reference::matmul(op.transpose));
  };
  const MatMul::Sizes sizes[] = {{1, 1, 1},    {1, 7, 5},      {3, 1, 2},     {7, 5, 1},
                                 {8, 16, 24},  {33, 17, 65},   {130, 67, 19}, {2, 3, 5000},
                                 {4, 70, 250}, {128, 256, 70}, {203, 45, 70}, {2048, 128, 3}};
  // For odd sizes and misaligned operands, cuBLASLt has kernels that round the product before they add a
  // bias.
  const Tolerance with_bias = Tolerance().with_roundings(1, t);
  for (const auto& [m, n, k] : sizes) {
    const Input a = normal(t, {m, k});
    row("matmul.plain", {Transpose::none, t}, {a, normal(t, {k, n})});
    row("matmul.linear", {Transpose::b, t}, {a, normal(t, {n, k})});
    row("matmul.linear_bias", {Transpose::b, t}, {a, normal(t, {n, k}), normal(t, {n})}).within(with_bias);
    row("matmul.a_transposed", {Transpose::a, t}, {normal(t, {k, m}), normal(t, {k, n})}).forward_only();
  }
  row("matmul.plain_bias", {Transpose::none, t}, {normal(t, {5, 9}), normal(t, {9, 11}), normal(t, {11})})
      .within(with_bias);
  row("matmul.a_transposed_bias", {Transpose::a, t}, {normal(t, {9, 5}), normal(t, {9, 11}), normal(t, {11})})
      .within(with_bias)
      .forward_only();
  row("matmul.linear_bias", {Transpose::b, t}, {normal(t, {2, 5, 8}), normal(t, {12, 8}), normal(t, {12})})
      .within(with_bias);
  row("matmul.linear_bias", {Transpose::b, t},
      {normal(t, {96, 128}), normal(t, {256, 128}, 0, 0.1), normal(t, {256})})
      .within(with_bias);
  row("matmul.overflow", {Transpose::b, t}, {cycling(t, {3, 8}, {100}), cycling(t, {8, 8}, {100, 200, 50})})
      .forward_only();
  // Partial sums far beyond FP16's range, which cancel exactly.
  row("matmul.wide_sums", {Transpose::b, t},
      {cycling(t, {3, 8}, {512}), cycling(t, {8, 8}, {512, 512, -512, -512})})
      .within(kExact)
      .forward_only();

  for (const Shape& shape :
       std::vector<Shape>{{1, 1}, {4, 16}, {2, 3, 7}, {1031, 5}, {130, 264}, {3, 5001}}) {
    table.add("column_sum", just(ColumnSum()), {normal(t, shape)}, reference::column_sum).forward_only();
  }
}

void add_norm_cases(Table& table, DType t) {
  for (const NormKind kind : {NormKind::layer, NormKind::rms}) {
    const auto row = [&](const char* variant, const Input& x, bool residual, float epsilon = 1e-5F,
                         float gain_offset = 0) -> OpCase& {
      Norm op(kind, epsilon, residual);
      op.gain_offset = gain_offset;
      const Shape width{x.spec.columns()};
      std::vector<Input> inputs(op.gain_index(), x);
      inputs.push_back(normal(t, width, 1, 0.5));
      if (kind == NormKind::layer) inputs.push_back(normal(t, width));
      return table.add(fmt::format("{}.{}", op.name(), variant), just(op), inputs, reference::norm(op));
    };
    for (const Shape& shape : std::vector<Shape>{
             {1, 7}, {2, 3, 16}, {5, 33}, {131, 40}, {9, 264}, {3, 1031}, {2, 5000}, {2, 16392}}) {
      row("plain", normal(t, shape, 0.5), false);
      row("residual", normal(t, shape), true).differentiating({0, 2});
    }
    for (const int64_t width : {33, 16392})
      row("gain_offset", normal(t, {2, width}), true, 1e-5F, 1).differentiating({0, 2});
    row("one_column", normal(t, {3, 1}), false, 0.25F);
    row("unused_sum", normal(t, {4, 24}), true);
    row("large_epsilon", normal(t, {3, 20}, 0, 0.5), false, 0.5F);
    // The mean of the squares less the square of the mean is not accurate enough here.
    row("large_mean", normal(t, {3, 64}, 30), false);
    row("squares_beyond_fp16", normal(t, {3, 40}, 0, 1000), false);
    row("zeros", cycling(t, {2, 24}, {0}), false).forward_only();
  }
}

Input rope_table(int64_t length, int64_t head_dim) {
  const auto element = [=](int64_t index, Random&) {
    const int64_t half = head_dim / 2;
    const int64_t position = index / head_dim;
    const double frequency = std::pow(100.0, -static_cast<double>(index % half) / static_cast<double>(half));
    const double angle = static_cast<double>(position) * frequency;
    return index % head_dim < half ? std::cos(angle) : std::sin(angle);
  };
  return {{DType::f32, {length, head_dim}}, element, /*varies=*/false};
}

struct Sequence {
  int64_t batch, length;
  HeadLayout layout;

  Input qkv(DType dtype, double deviation = 1) const {
    return normal(dtype, {batch, length, layout.packed_width()}, 0, deviation);
  }
  std::string name(const char* prefix) const {
    return fmt::format("{}h{}_kv{}_d{}", prefix, layout.heads, layout.kv_heads, layout.head_dim);
  }
};

void add_rope_cases(Table& table, DType t) {
  const Sequence sequences[] = {{1, 1, {1, 1, 2}},   {2, 5, {2, 2, 6}},   {2, 3, {2, 1, 16}},
                                {3, 7, {4, 2, 20}},  {1, 200, {1, 1, 8}}, {2, 9, {6, 2, 64}},
                                {1, 5, {3, 1, 128}}, {2, 3, {8, 8, 256}}};
  for (const Sequence& s : sequences) {
    const std::vector<Input> inputs{s.qkv(t), rope_table(s.length, s.layout.head_dim)};
    table.add(s.name("rope."), just(Rope(s.layout)), inputs, reference::rope(Rope(s.layout)));
    for (const int64_t quarters : {1, 3}) {
      const int64_t turned = s.layout.head_dim * quarters / 8 * 2;
      if (turned == 0) continue;
      table.add(fmt::format("{}_turning{}", s.name("rope."), turned), just(Rope(s.layout)),
                {s.qkv(t), rope_table(s.length, turned)}, reference::rope(Rope(s.layout)));
    }
  }
}

void add_attention_cases(Table& table, DType t) {
  const auto row = [&](const char* prefix, const Sequence& s, DropoutSite site = {}, int first_head = 0,
                       int first_sample = 0) {
    const AttentionOptions options{s.layout, 1 / std::sqrt(static_cast<float>(s.layout.head_dim)), site,
                                   first_head};
    std::vector<Input> inputs{s.qkv(t)};
    if (site.active()) inputs.push_back(dropout_counters(first_sample));
    // Tensor cores take the softmax's weights in the operands' type.
    table.add(s.name(prefix), just(Attention(options)), inputs, reference::attention(options))
        .within(Tolerance().with_roundings(1, t));
  };
  const Sequence sequences[] = {{1, 1, {1, 1, 1}},    {2, 1, {2, 1, 8}},   {2, 5, {2, 2, 6}},
                                {1, 8, {1, 1, 8}},    {2, 17, {4, 2, 20}}, {1, 33, {3, 1, 7}},
                                {1, 64, {1, 1, 32}},  {1, 65, {2, 1, 64}}, {1, 200, {1, 1, 16}},
                                {1, 35, {1, 1, 128}}, {1, 34, {1, 1, 256}}};
  for (const Sequence& s : sequences) row("attention.", s);
  row("attention.dropout_", {2, 7, {2, 2, 6}}, {0.5F, 1});
  row("attention.dropout_offsets_", {2, 19, {4, 2, 16}}, {0.25F, 65535}, /*first_head=*/4,
      /*first_sample=*/1001);
  row("attention.dropout_offsets_", {1, 131, {1, 1, 8}}, {0.1F, 7}, /*first_head=*/3, /*first_sample=*/2);

  // Scores of some hundreds: exp overflows without the running maximum, and magnifies their rounding.
  if (t == DType::f32) {
    const Sequence s{1, 70, {1, 1, 16}};
    const AttentionOptions options{s.layout, 1};
    table
        .add(s.name("attention.sharp_"), just(Attention(options)), {s.qkv(t, 4)},
             reference::attention(options))
        .within({.relative = 3e-4});
  }
}

}  // namespace

void add_layers_rows(Table& table, DType t) {
  add_matmul_cases(table, t);
  add_norm_cases(table, t);
  add_rope_cases(table, t);
  add_attention_cases(table, t);
  table.pick_for_doctor({"matmul.linear_bias_96x128", "column_sum.130x264", "layer_norm.residual_9x264",
                         "rms_norm.plain_9x264", "rope.h6_kv2_d64", "attention.h1_kv1_d32",
                         "attention.h2_kv1_d64", "attention.h4_kv2_d20"});
}

}  // namespace lockstep::cases
