#include <cmath>

#include <lockstep/kernels/cases/references.h>

namespace lockstep::cases {
namespace {

struct MaskedAttention {
  const char* name;
  int64_t length;
  HeadLayout layout;
  int window = 0;
  std::vector<int> documents{};
  DropoutSite dropout{};
};

// Within a window, within packed documents, and within both.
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

struct BidirectionalCase {
  const char* name;
  int64_t length;
  HeadLayout layout;
  Values lengths{};
  DropoutSite dropout{};
};

// To all of a row, or to all but its padding.
void add_bidirectional_cases(Table& table, DType t) {
  const BidirectionalCase cases[] = {
      {"one_token", 1, {1, 1, 8}},
      {"whole_rows", 10, {4, 2, 8}},
      {"over_tiles", 70, {1, 1, 6}},
      {"dropout", 67, {2, 1, 8}, {}, {0.25F, 3}},
      {"padded", 6, {2, 1, 8}, {6, 1, 4}},
      {"padded_odd_heads", 5, {2, 2, 5}, {2, 5}},
      {"lengths_out_of_range", 4, {1, 1, 8}, {0, -2147483648.0, 5, 2147483647}},
      // Whole tiles of queries and of keys are padding.
      {"padded_on_tile_edges", 132, {1, 1, 8}, {64, 33}},
      {"padded_over_tiles", 132, {1, 1, 6}, {65, 3}},
      {"padded_wide", 40, {1, 1, 68}, {35}},
      {"padded_widest", 40, {1, 1, 131}, {17}},
      {"padded_dropout", 75, {2, 1, 8}, {70, 13}, {0.25F, 3}},
  };
  for (const BidirectionalCase& row : cases) {
    AttentionOptions options{.layout = row.layout,
                             .scale = 1 / std::sqrt(static_cast<float>(row.layout.head_dim)),
                             .dropout = row.dropout,
                             .first_head = 2};
    const bool padded = !row.lengths.empty();
    const Recorder recorder = [=](const Tensors& in) {
      return Tensors{bidirectional_attention(in[0], options, options.dropout.active() ? in[1] : Tensor(),
                                             padded ? in.back() : Tensor())};
    };
    std::vector<Input> inputs{
        normal(t, {padded ? std::ssize(row.lengths) : 1, row.length, row.layout.packed_width()})};
    if (options.dropout.active()) inputs.push_back(dropout_counters(5));
    if (padded) inputs.push_back(constant(DType::i32, row.lengths));
    options.bidirectional = true;
    options.padded = padded;
    const Reference out = [options](const Arrays& in) {
      return Results{reference::attention(options)(in)[0]};
    };
    table.add(fmt::format("bidirectional_attention.{}", row.name), recorder, inputs, out)
        .within(Tolerance().with_roundings(1, t));
  }

  const AttentionOptions options{.layout = {2, 2, 8}, .scale = 0.25F, .bidirectional = true, .padded = true};
  table
      .add("bidirectional_attention.with_lse", just(Attention(options)),
           {normal(t, {2, 9, 48}), constant(DType::i32, {4, 8})}, reference::attention(options))
      .within(Tolerance().with_roundings(1, t));
}

// The CUDA back end's less common paths.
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

}  // namespace

void add_attention_rows(Table& table, DType t) {
  add_attention_mask_cases(table, t);
  add_bidirectional_cases(table, t);
  add_attention_path_cases(table, t);
  table.pick_for_doctor({"bidirectional_attention.padded_dropout"});
}

}  // namespace lockstep::cases
