#include <cmath>

#include "../references.h"

// Attention to all of a row, or to all but its padding.
namespace lockstep::test {
namespace {

struct BidirectionalCase {
  const char* name;
  int64_t length;
  HeadLayout layout;
  Values lengths{};
  DropoutSite dropout{};
};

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

const CaseFile kBidirectionalAttention(add_bidirectional_cases);

}  // namespace
}  // namespace lockstep::test
