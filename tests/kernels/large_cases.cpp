#include <lockstep/core/basic_ops.h>
#include <lockstep/kernels/dropout.h>
#include <lockstep/kernels/ops.h>

#include "references.h"

// Sizes from real models, which fill a GPU and reach the libraries' tuned kernels. They are checked against
// the CPU alone.
namespace lockstep::test {
namespace {

void add_large_cases(Table& table, DType t) {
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
        .within(Tolerance().with_roundings(1, t));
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

const CaseFile kLarge(add_large_cases);

}  // namespace
}  // namespace lockstep::test
