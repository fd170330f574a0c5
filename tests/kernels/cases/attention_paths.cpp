#include <cmath>

#include "../references.h"

// Attention that takes the CUDA back end's less common paths.
namespace lockstep::test {
namespace {

void add_attention_path_cases(Table& table, DType t) {
  const auto row = [&](const char* name, int64_t length, HeadLayout layout, bool vendor_dropout) {
    const AttentionOptions options{.layout = layout,
                                   .scale = 1 / std::sqrt(static_cast<float>(layout.head_dim)),
                                   .dropout = {0.25F, 3},
                                   .first_head = 2,
                                   .vendor_dropout = vendor_dropout};
    table
        .add(name, just(Attention(options)),
             {normal(t, {1, length, layout.packed_width()}), dropout_counters(5)},
             reference::attention(options))
        .within(Tolerance().with_roundings(1, t));
  };

  // Each of the wider tilings, partly filled, over more than one tile.
  row("attention.dropout_wide_", 37, {2, 1, 68}, /*vendor_dropout=*/false);
  row("attention.dropout_widest_", 19, {2, 1, 131}, /*vendor_dropout=*/false);

  // cuDNN refuses both directions of the first, but only the backward one of the second. Either way, both
  // must draw our masks.
  row("attention.vendor_dropout_refused_", 9, {2, 2, 12}, /*vendor_dropout=*/true);
  row("attention.vendor_dropout_half_refused_", 1, {16, 16, 8}, /*vendor_dropout=*/true);

  // Scores of some hundreds on tensor cores: exp overflows without the running maximum.
  if (t == DType::f16) {
    const AttentionOptions sharp{.layout = {1, 1, 16}, .scale = 16, .dropout = {0.25F, 3}};
    table
        .add("attention.flash_sharp", just(Attention(sharp)), {normal(t, {1, 70, 48}), dropout_counters(5)},
             reference::attention(sharp))
        .within(Tolerance().with_roundings(1, t))
        .forward_only();
  }
}

const CaseFile kAttentionPaths(add_attention_path_cases);

}  // namespace
}  // namespace lockstep::test
