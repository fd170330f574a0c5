#include <algorithm>
#include <cmath>

#include <lockstep/kernels/cases/references.h>

// Attention over rows that are packed end to end.
namespace lockstep::cases {
namespace {

/// By its definition: each row is put in a batch that is padded to `row_length`, as row `sample`.
Reference attention_of_padded_rows(const AttentionOptions& packed) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [spec, qkv] = inputs[0];
    const int64_t heads = packed.layout.heads;
    const int64_t width = heads * packed.layout.head_dim;
    const int64_t tokens = spec.shape[1];
    Values out(tokens * width);
    Values lse(heads * tokens);
    const Values& table = inputs.back().values;
    for (size_t line = 0; line < table.size(); line += PackedRow::kWords) {
      const auto first = static_cast<int64_t>(table[line]);
      const auto length = static_cast<int64_t>(table[line + 1]);
      if (length == 0) continue;
      // Only dropout can tell how much padding there is.
      const int64_t padded = packed.dropout.active() ? packed.packing.row_length : length;
      const auto part_of = [&](const Array& whole, int64_t columns, Shape shape) {
        Array part{{whole.spec.dtype, std::move(shape)}, Values(padded * columns)};
        std::copy_n(whole.values.begin() + first * columns, length * columns, part.values.begin());
        return part;
      };
      AttentionOptions options = packed;
      options.packing = {};
      options.padded = packed.bidirectional;
      Arrays row{part_of(inputs[0], spec.columns(), {1, padded, spec.columns()})};
      if (options.dropout.active()) {
        row.push_back(inputs[1]);
        row.back().values[3] += table[line + 2];  // first_sample
      }
      if (options.in_documents) row.push_back(part_of(inputs[inputs.size() - 2], 1, {1, padded}));
      if (options.padded) row.push_back({{DType::i32, {1}}, {table[line + 1]}});
      const Results results = reference::attention(options)(row);
      std::copy_n(results[0].begin(), length * width, out.begin() + first * width);
      for (int64_t head = 0; head < heads; ++head)
        std::copy_n(results[1].begin() + head * padded, length, lse.begin() + head * tokens + first);
    }
    return {out, lse};
  };
}

Input packed_row_table(const Values& words) {
  Input table = constant(DType::i32, words);
  table.spec.shape = {std::ssize(words) / PackedRow::kWords, PackedRow::kWords};
  return table;
}

struct PackedAttention {
  const char* name;
  HeadLayout layout;
  std::vector<int> lengths;
  int tail = 0;
  bool bidirectional = false;
  int window = 0;
  std::vector<int> documents{};
  DropoutSite dropout{};
};

}  // namespace

void add_attention_packed_rows(Table& table, DType t) {
  std::vector<PackedAttention> cases = {
      {"one_row", {2, 2, 8}, {9}},
      {"rows", {4, 2, 6}, {3, 1, 7, 2}},
      {"empty_lines_and_tail", {2, 1, 8}, {5, 4, 0, 0}, 3},
      {"no_rows", {1, 1, 8}, {0, 0}, 4},
      {"on_tile_edges", {1, 1, 8}, {32, 64, 1, 63}},
      {"over_tiles", {3, 1, 8}, {33, 70, 5}, 70},
      {"over_blocks", {2, 1, 4}, {3, 261, 9}, 2},
      {"wide", {1, 1, 64}, {19, 35}, 1},
      {"widest", {1, 1, 131}, {17, 6}},
      {"window", {2, 1, 8}, {3, 75, 20}, 2, false, 6},
      // The third block of the long row sees nothing of the first.
      {"window_over_blocks", {1, 1, 4}, {5, 530}, 0, false, 20},
      {"documents", {2, 1, 8}, {7, 70, 0}, 3, false, 0, {3, 4, 33, 1, 36, 3}},
      {"documents_over_blocks", {1, 1, 4}, {2, 290}, 0, false, 0, {2, 200, 70, 20}},
      {"dropout", {2, 1, 8}, {13, 37, 2, 0}, 4, false, 0, {}, {0.25F, 3}},
      {"documents_window_dropout", {2, 1, 8}, {11, 67}, 1, false, 9, {11, 40, 27, 1}, {0.25F, 3}},
      {"bidirectional", {4, 2, 6}, {3, 1, 7, 0}, 2, true},
      {"bidirectional_over_tiles", {1, 1, 8}, {65, 32, 7}, 40, true},
      {"bidirectional_over_blocks", {1, 1, 4}, {3, 259}, 1, true},
      {"bidirectional_dropout", {2, 1, 8}, {35, 6, 12}, 3, true, 0, {}, {0.25F, 3}},
  };
  // A GPU's flash kernels at each width, over several blocks. FP16's rounding hides the least.
  if (t == DType::f16) {
    cases.insert(cases.end(), {
                                  {"flash_64", {2, 1, 64}, {3, 135}, 1},
                                  {"flash_window", {1, 1, 8}, {5, 330}, 0, false, 70},
                                  {"flash_documents", {1, 1, 8}, {2, 330}, 0, false, 0, {2, 127, 2, 32, 169}},
                                  {"flash_bidirectional", {1, 1, 8}, {3, 161}, 1, true, 0, {}, {0.25F, 3}},
                                  {"flash_72", {1, 1, 72}, {133, 2}, 0, false, 0, {40, 93, 2}, {0.25F, 3}},
                                  {"flash_128", {2, 1, 128}, {1, 67}, 1, true},
                                  {"flash_136", {1, 1, 136}, {35, 2}},
                                  {"flash_256", {1, 1, 256}, {2, 70}, 0, false, 0, {}, {0.25F, 3}},
                              });
  }
  if (t == DType::bf16) cases.push_back({"flash_128", {1, 1, 128}, {35, 2}});
  for (const PackedAttention& row : cases) {
    Values words;
    int tokens = 0;
    for (size_t i = 0; i < row.lengths.size(); ++i) {
      // Samples are in no order, as when a pass takes rows by their lengths.
      for (const int word : {tokens, row.lengths[i], static_cast<int>((3 * i + 2) % 7)})
        words.push_back(word);
      tokens += row.lengths[i];
    }
    tokens += row.tail;
    const AttentionOptions options{.layout = row.layout,
                                   .scale = 1 / std::sqrt(static_cast<float>(row.layout.head_dim)),
                                   .dropout = row.dropout,
                                   .first_head = 2,
                                   .window = row.window,
                                   .in_documents = !row.documents.empty(),
                                   .bidirectional = row.bidirectional,
                                   .packing = {std::ranges::max(row.lengths) + 11, 8}};
    std::vector<Input> inputs{normal(t, {1, tokens, row.layout.packed_width()})};
    if (options.dropout.active()) inputs.push_back(dropout_counters(5));
    if (options.in_documents) inputs.push_back(document_positions(tokens, row.documents));
    inputs.push_back(packed_row_table(words));
    table
        .add(fmt::format("attention.packed_{}", row.name), just(Attention(options)), inputs,
             attention_of_padded_rows(options))
        .within(Tolerance().with_roundings(1, t));
  }

  // A row ends with the pass's tokens, if not before.
  const AttentionOptions options{.layout = {1, 1, 8}, .scale = 0.25F, .packing = {8, 4}};
  const Reference with_mended_rows = [options](Arrays inputs) {
    inputs[1].values = {0, 4, 0, 4, 5, 1};
    return attention_of_padded_rows(options)(inputs);
  };
  table
      .add("attention.packed_rows_out_of_range", just(Attention(options)),
           {normal(t, {1, 9, 24}), packed_row_table({-3, 4, 0, 4, 2147483647, 1, 1000, 5, 2, 9, -1, 3})},
           with_mended_rows)
      .within(Tolerance().with_roundings(1, t));
  table.pick_for_doctor({"attention.packed_over_tiles"});
}

}  // namespace lockstep::cases
