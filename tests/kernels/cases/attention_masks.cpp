#include <cmath>

#include "../references.h"

// Attention within a window, within packed documents, and within both.
namespace lockstep::test {
namespace {

struct MaskedAttention {
  const char* name;
  int64_t length;
  HeadLayout layout;
  int window = 0;
  std::vector<int> documents{};
  DropoutSite dropout{};
};

void add_attention_mask_cases(Table& table, DType t) {
  const MaskedAttention cases[] = {
      {"window_of_one", 9, {2, 1, 8}, 1},
      {"window", 12, {1, 1, 7}, 3},
      {"window_one_short", 20, {2, 2, 8}, 19},
      {"window_beyond_length", 20, {2, 2, 8}, 1000},
      // Whole tiles are skipped, and some queries see nothing of the first tile that is not.
      {"window_within_a_tile", 140, {2, 1, 8}, 5},
      {"window_of_a_tile", 200, {1, 1, 8}, 64},
      {"window_over_tiles", 200, {1, 1, 6}, 66},
      {"window_wide", 70, {1, 1, 68}, 18},
      {"window_dropout", 140, {2, 1, 8}, 21, {}, {0.25F, 3}},
      {"one_document", 20, {2, 1, 8}, 0, {20}},
      {"documents", 7, {4, 2, 6}, 0, {3, 4, 1, 1, 4, 1}},
      {"documents_on_tile_edges", 193, {1, 1, 8}, 0, {32, 32, 63, 2, 63, 1}},
      {"documents_over_tiles", 150, {2, 1, 8}, 0, {139, 11, 70, 1, 79}},
      {"documents_widest", 40, {1, 1, 131}, 0, {17, 23}},
      {"documents_window_dropout", 140, {2, 1, 8}, 30, {13, 90, 37, 75, 65}, {0.25F, 3}},
  };
  for (const MaskedAttention& masked : cases) {
    const AttentionOptions options{.layout = masked.layout,
                                   .scale = 1 / std::sqrt(static_cast<float>(masked.layout.head_dim)),
                                   .dropout = masked.dropout,
                                   .first_head = 2,
                                   .window = masked.window,
                                   .in_documents = !masked.documents.empty()};
    std::vector<Input> inputs{normal(t, {1, masked.length, masked.layout.packed_width()})};
    if (options.dropout.active()) inputs.push_back(dropout_counters(5));
    if (options.in_documents) {
      inputs.push_back(document_positions(masked.length, masked.documents));
      inputs[0].spec.shape[0] = inputs.back().spec.shape[0];
    }
    table
        .add(fmt::format("attention.{}", masked.name), just(Attention(options)), inputs,
             reference::attention(options))
        .within(Tolerance().with_roundings(1, t));
  }

  // A position that reaches back past the row's start stops there, and a negative one counts as 0.
  const AttentionOptions options{.layout = {1, 1, 8}, .scale = 0.25F, .in_documents = true};
  Input positions = constant(DType::i32, {5, 2147483647, 1000, -1, -2147483648.0, 1});
  positions.spec.shape = {1, 6};
  const Reference with_mended_positions = [options](Arrays inputs) {
    inputs[1].values = {0, 1, 2, 0, 0, 1};
    return reference::attention(options)(inputs);
  };
  table
      .add("attention.positions_out_of_range", just(Attention(options)), {normal(t, {1, 6, 24}), positions},
           with_mended_positions)
      .within(Tolerance().with_roundings(1, t));
}

const CaseFile kAttentionMasks(add_attention_mask_cases);

}  // namespace
}  // namespace lockstep::test
