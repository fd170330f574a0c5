#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/image_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

// Sizes from real models, which fill a GPU and reach the libraries' tuned kernels. They are checked against
// the CPU alone.
namespace lockstep::cases {
namespace {

/// cuDNN rounds the softmax's weights, and with grouped heads also each head's part of dk and dv. The parts
/// may cancel, so each counts.
Tolerance cudnn_attention_tolerance(const HeadLayout& layout, DType dtype) {
  const int group = layout.heads / layout.kv_heads;
  return Tolerance().with_roundings(group == 1 ? 1 : 1 + group, dtype);
}

}  // namespace

void add_large_rows(Table& table, DType t) {
  const Input stream = normal(t, {2, 1024, 768});
  const Input gain = normal(t, {768}, 1, 0.1);
  table.add("add.large", just(Add()), {stream, stream}, {}).within(kExact);
  table.add("activation.large", just(Activation(ActivationKind::gelu_tanh)), {stream}, {});
  table.add("swiglu.large", just(SwiGlu()), {stream}, {});
  table.add("dropout.large", just(Dropout({0.1F, 1})), {stream, dropout_counters(8)}, {})
      .within(kNoCancellation);
  table.add("layer_norm.large", just(Norm(NormKind::layer, 1e-5F, true)), {stream, stream, gain, gain}, {})
      .differentiating({0, 2});
  table.add("rms_norm.large", just(Norm(NormKind::rms, 1e-5F)), {normal(t, {512, 4096}), normal(t, {4096})},
            {});
  // Tensor cores truncate as they accumulate, so their error grows faster with the length of the sum.
  table
      .add("matmul.large", just(MatMul(Transpose::b, t)), {stream, normal(t, {2304, 768}), normal(t, {2304})},
           {})
      .within({.relative = 5e-5});

  for (const AttentionOptions& options :
       {AttentionOptions{{12, 12, 64}, 0.125F}, AttentionOptions{{8, 2, 128}, 0.088F},
        AttentionOptions{.layout = {4, 1, 128}, .scale = 0.088F, .window = 300}}) {
    table
        .add("attention.large", just(Attention(options)),
             {normal(t, {1, 1024, options.layout.packed_width()})}, {})
        .within(cudnn_attention_tolerance(options.layout, t));
  }

  // Flash attention, which keeps the heads' parts in FP32.
  for (const HeadLayout layout : {HeadLayout{9, 3, 64}, HeadLayout{8, 2, 128}, HeadLayout{2, 1, 256}}) {
    const AttentionOptions options{.layout = layout,
                                   .scale = 1 / std::sqrt(static_cast<float>(layout.head_dim)),
                                   .dropout = {0.1F, 1},
                                   .packing = {2048, 1024}};
    Input rows = constant(DType::i32, {0, 200, 2, 200, 1500, 0, 1700, 333, 1, 2033, 0, 0});
    rows.spec.shape = {4, PackedRow::kWords};
    table
        .add("attention.large_packed", just(Attention(options)),
             {normal(t, {1, 2048, layout.packed_width()}), dropout_counters(8), rows}, {})
        .within(Tolerance().with_roundings(2, t));
  }

  table
      .add("attention.large_padded",
           [](const Tensors& in) {
             return Tensors{bidirectional_attention(in[0], {{12, 12, 64}, 0.125F}, {}, in[1])};
           },
           {normal(t, {4, 512, 2304}), tokens({4}, 1, 512)}, {})
      .within(Tolerance().with_roundings(1, t));

  for (const ConvOptions& options :
       {ConvOptions{.padding = 1}, ConvOptions{.stride = 2, .padding = 1, .groups = 32}}) {
    table
        .add(fmt::format("conv2d.large_in_{}_groups", options.groups),
             [options](const Tensors& in) { return Tensors{conv2d(in[0], in[1], {}, options)}; },
             {normal(t, {8, 28, 28, 128}), normal(t, {128, 128 / options.groups, 3, 3})}, {})
        .within({.relative = 5e-5});
  }

  const VocabularyShard vocabulary{0, 50257};
  const Input logits = normal(t, {32, 50304}, 0, 2);
  const Input targets = tokens({32}, -5000, 50256);
  table.add("embedding.large", just(Embedding(vocabulary)),
            {normal(t, {50304, 64}), tokens({8, 1024}, 0, 50256)}, {});
  table.add("cross_entropy.large_logit_stats", just(LogitStats(vocabulary)), {logits, targets}, {})
      .forward_only();
  table
      .add("cross_entropy.large_logit_gradient", just(LogitGradient(vocabulary)),
           {logits, normal(DType::f32, {32}, 13, 0.1), targets, constant(DType::f32, {64})}, {})
      .within(kNoCancellation)
      .forward_only();
  if (t == DType::f32)
    table.add("sum_squares.large", just(SumSquares()), {normal(t, {8000003})}, {}).forward_only();
}

}  // namespace lockstep::cases
