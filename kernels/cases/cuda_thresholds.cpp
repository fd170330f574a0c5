#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops.h>

// Sizes and values just past where a CUDA kernel takes another path.
namespace lockstep::cases {
namespace {

// Only a length that divides into 16-byte packs is converted in pairs.
void add_packed_cast_cases(Table& table, DType t) {
  const Values ties_and_limits{1 + 0x1p-8, -1 - 0x3p-8, 1 + 0x1p-11, -1 - 0x3p-11, 0x3p-25, 65520, -HUGE_VAL};
  for (const DType to : kPrecisions) {
    table
        .add(fmt::format("cast.packed_edges_to_{}", name_of(to)), just(Cast(to)),
             {cycling(t, {56}, ties_and_limits)}, reference::identity)
        .within(kExact)
        .forward_only();
  }
}

void add_long_sum_cases(Table& table, DType t) {
  if (t != DType::bf16) return;
  // More rows than the most partial sums take in one round of loads.
  table.add("column_sum.tall", just(ColumnSum()), {normal(t, {16411, 8})}, reference::column_sum)
      .forward_only();

  // More rows than an H100 is given blocks.
  const Norm norm(NormKind::rms, 1e-5F);
  table
      .add("rms_norm.tall", just(norm), {normal(t, {4227, 8}), normal(t, {8}, 1, 0.5)}, reference::norm(norm))
      .forward_only();
}

// The gradient sums sorted tokens in chunks of 64.
void add_embedding_run_cases(Table& table, DType t) {
  const EmbeddingBackward scatter({0, 200}, 200);
  const auto row = [&](const char* name, const Input& ids) {
    table
        .add(name, just(scatter), {normal(t, {ids.spec.elements(), 8}), ids},
             reference::embedding_backward(scatter))
        .forward_only();
  };
  const auto half_padding = [](int64_t token, Random& random) {
    return token % 2 == 0 ? 77 : std::floor(200 * random.uniform());
  };
  row("embedding.backward_half_one_id", {{DType::i32, {1100}}, half_padding, /*varies=*/false});
  // Runs of exactly one chunk, two and one, and then a chunk of tokens that are in no row.
  row("embedding.backward_whole_chunks", {{DType::i32, {320}},
                                          [](int64_t token, Random&) {
                                            constexpr double kIds[] = {199, 5, -1, 5, 0};
                                            return kIds[token % 5];
                                          },
                                          /*varies=*/false});
}

void add_logit_cases(Table& table, DType t) {
  const auto row = [&](const char* name, VocabularyShard shard, const Input& logits) {
    table
        .add(name, just(LogitStats(shard)), {logits, constant(DType::i32, {0, shard.count - 1.0})},
             reference::logit_stats(shard))
        .forward_only();
  };
  // Some threads meet nothing but -infinity.
  row("cross_entropy.masked_logits", {0, 61}, cycling(t, {2, 64}, {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL, 1.5}));
  if (t == DType::bf16) row("cross_entropy.widest_logits", {0, 262139}, normal(t, {2, 262144}, 0, 2));

  // As torch.logsumexp gives, and not the NaN of infinity less infinity.
  table
      .add("cross_entropy.overflowed_logits", just(LogitStats({0, 8})),
           {constant(t, {1, -2, HUGE_VAL, 0, 3, HUGE_VAL, 5, 1}), constant(DType::i32, {1})},
           [](const Arrays&) { return Results{{HUGE_VAL, -2}}; })
      .forward_only();
}

}  // namespace

void add_cuda_thresholds_rows(Table& table, DType t) {
  add_packed_cast_cases(table, t);
  add_long_sum_cases(table, t);
  add_embedding_run_cases(table, t);
  add_logit_cases(table, t);
}

}  // namespace lockstep::cases
