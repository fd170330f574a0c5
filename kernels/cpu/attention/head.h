// What attention's forward and backward kernels share. Included once for each target: see simd.h.

#include <cmath>

#include <lockstep/kernels/cpu/attention/blocks.h>
#include <lockstep/kernels/cpu/elementwise/dropout.h>
#include <lockstep/kernels/cpu/matmul/tile.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int64_t kQueries = AttentionTiling::kQueries;
constexpr int64_t kKeys = AttentionTiling::kKeys;

/// A number for each key and query of a tile. Each query has a column, and so a vector lane, which lets
/// the softmax run down the rows with no sums across lanes.
struct ScoreTile {
  Tile first(int64_t keys) { return {&at[0][0], keys, kQueries, kQueries}; }

  // The first `keys` rows as an operand: themselves, or rounded to pairs in `spare`.
  Tile as_left(Multiplier multiplier, int64_t keys, ScoreTile& spare) {
    if (!multiplier.takes_pairs()) return first(keys);
    const Tile pairs{&spare.at[0][0], keys, kQueries / 2, kQueries / 2};
    multiplier.pack_left(first(keys), pairs);
    return pairs;
  }
  Tile as_right(Multiplier multiplier, int64_t keys, ScoreTile& spare) {
    if (!multiplier.takes_pairs()) return first(keys);
    multiplier.pack_right(first(keys), spare.first(keys / 2));
    return spare.first(keys / 2);
  }

  alignas(64) float at[kKeys][kQueries];
};

/// One head's part of each token of a row, inside a packed tensor.
struct HeadSlice {
  /// As many as the row has of `count` tokens.
  Matrix tokens(Input tensor, int64_t first, int64_t count) const {
    return {tensor + offset(first), std::min(count, length - first), head_dim, token_step};
  }

  void write(const Tile from, Output tensor, int64_t first) const {
    for (int64_t token = 0; token < std::min(from.rows, length - first); ++token)
      copy(from.row(token), tensor + offset(first + token), head_dim);
  }

  int64_t offset(int64_t token) const { return start + token * token_step; }

  int64_t start;
  int64_t token_step;
  int64_t length;
  int64_t head_dim;
};

/// Hands out one thread's scratch memory as tiles that have a head's row, or column, for each of some tokens.
class HeadTiles {
 public:
  HeadTiles(const AttentionTiling& tiling, Multiplier multiplier, float* scratch)
      : multiplier_(multiplier),
        width_(round_up(tiling.head_dim, multiplier.unit() == ProductUnit::amx ? kAmxBlock : kPanelColumns)),
        next_(scratch) {}

  Multiplier multiplier() const { return multiplier_; }

  // For FP32 sums.
  Tile rows(int64_t tokens) { return take(tokens, width_, width_); }
  Tile columns(int64_t tokens) { return take(width_, tokens, tokens); }

  // Operands that hold `of`, with zeros up to `tokens`.

  Tile left(const Matrix& of, int64_t tokens) {
    const int64_t words = round_up(multiplier_.words(width_), kLanes);
    const Tile tile = take(tokens, words, words);
    multiplier_.pack_left(of, tile);
    return tile;
  }

  Tile left_t(const Matrix& of, int64_t tokens) {
    const int64_t words = round_up(multiplier_.words(tokens), kLine);
    const Tile tile =
        take(width_, words, words + kLine);  // so that rows fall into different sets of the cache
    multiplier_.pack_left(of.transposed(), tile);
    return tile;
  }

  Tile right(const Matrix& of) {
    const Tile tile = rows(multiplier_.words(kQueries));
    multiplier_.pack_right(of, tile);
    return tile;
  }

  Tile right_t(const Matrix& of) {
    const Tile tile = take(round_up(multiplier_.words(width_), kLine), kQueries, kQueries);
    multiplier_.pack_right(of.transposed(), tile);
    return tile.slice(0, multiplier_.words(of.columns));
  }

 private:
  Tile take(int64_t rows, int64_t columns, int64_t row_step) {
    const Tile tile{next_, rows, columns, row_step};
    next_ += rows * row_step;
    return tile;
  }

  Multiplier multiplier_;
  int64_t width_;
  float* next_;
};

/// One query head of one row.
struct AttentionHead {
  AttentionHead(const AttentionOptions& options, const AttentionTiling& tiling, const AttentionRows& rows,
                const AttentionBlock& block, int64_t head)
      : options(options),
        counters(rows.counters),
        positions(rows.positions ? rows.positions + block.row.first : nullptr),
        sample(block.sample),
        head(head),
        length(block.row.length),
        padded_length(options.packing.active() ? options.packing.row_length : tiling.length),
        first_lse(tiling.lse_index(block.row.first, head)) {
    const HeadLayout& layout = options.layout;
    const auto slice = [&](int64_t width, int64_t index) {
      return HeadSlice{block.row.first * width + index * layout.head_dim, width, length, layout.head_dim};
    };
    query = slice(layout.packed_width(), head);
    key = slice(layout.packed_width(), layout.heads + head / tiling.group);
    value = slice(layout.packed_width(), layout.heads + layout.kv_heads + head / tiling.group);
    out = slice(int64_t{layout.heads} * layout.head_dim, head);
  }

  /// The first key that a query sees. No later query sees an earlier one.
  int32_t first_key(int64_t of_query) const {
    const auto at = static_cast<int>(std::min(of_query, length - 1));
    return options.first_key(at, positions ? positions[at] : at);
  }

  const AttentionOptions& options;
  const DropoutCounters* counters;  ///< Null without dropout.
  const int32_t* positions;         ///< The row's; null without documents.
  int64_t sample;
  int64_t head;
  int64_t length;
  int64_t padded_length;  ///< Which dropout counts by.
  int64_t first_lse;
  HeadSlice query{}, key{}, value{}, out{};
};

/// A block's keys, with the zeros that make them whole groups.
struct KeyBlock {
  KeyBlock(const AttentionBlock& block, Multiplier multiplier)
      : group(multiplier.unit() == ProductUnit::amx ? kAmxBlock : DropoutSite::kGroup),
        first(block.first()),
        count(round_up(block.end() - first, group)) {
    static_assert(DropoutSite::kGroup % kBlockRows == 0 && kAmxBlock % DropoutSite::kGroup == 0);
  }

  int64_t group;  ///< Neither dropout nor the unit can take fewer.
  int64_t first;
  int64_t count;
};

/// Up to kKeys keys of a block. It is its own iterator, over those that are left.
struct KeyRun {
  int64_t count() const { return std::min(left, kKeys); }
  Tile rows_of(const Tile& block) const { return block.slice(in_block, count()); }
  Tile columns_of(const Tile& block, Multiplier multiplier) const {
    return {block.data + multiplier.words(in_block), block.rows, multiplier.words(count()), block.row_step};
  }

  KeyRun begin() const { return *this; }
  std::nullptr_t end() const { return nullptr; }
  KeyRun operator*() const { return *this; }
  bool operator!=(std::nullptr_t) const { return left > 0; }
  void operator++() { *this = {in_row + kKeys, in_block + kKeys, left - kKeys}; }

  int64_t in_row;
  int64_t in_block;
  int64_t left;
};

/// Which keys the kQueries queries from `first` on see, and which of those dropout keeps.
class QueryMask {
 public:
  QueryMask(const AttentionHead& head, int64_t first) : head_(head), first_(first) {
    for (int64_t i = 0; i < kQueries; ++i) first_keys_[i] = head.first_key(first + i);
  }

  /// The block's keys that any of the queries sees, in whole groups.
  KeyRun keys_in(const KeyBlock& block) const {
    const int64_t begin = std::max<int64_t>(first_keys_[0] - first_keys_[0] % block.group, block.first);
    int64_t end = block.first + block.count;
    if (!head_.options.bidirectional) end = std::min(end, first_ + kQueries);
    return {begin, begin - block.first, end - begin};
  }

  /// Makes a score -infinity where the query does not see the key.
  void hide(KeyRun keys, ScoreTile& scores) const {
    const int64_t count = keys.count();
    if (head_.options.bidirectional) {
      for (int64_t key = head_.length - keys.in_row; key < count; ++key)
        std::fill_n(scores.at[key], kQueries, -HUGE_VALF);
      return;
    }
    for (int64_t key = std::max<int64_t>(first_ - keys.in_row, 0); key < count; ++key) {
      const Vec first_to_see = splat(static_cast<float>(keys.in_row + key - first_));
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        float* lanes = &scores.at[key][query];
        const auto hidden = hn::Iota(kFloats, static_cast<float>(query)) < first_to_see;
        store(lanes, hn::IfThenElse(hidden, splat(-HUGE_VALF), load(lanes)));
      }
    }
    // No query starts later than the last one.
    for (int64_t key = 0; key < std::min(first_keys_[kQueries - 1] - keys.in_row, count); ++key) {
      const IntVec this_key = splat_int(static_cast<int32_t>(keys.in_row + key));
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        float* lanes = &scores.at[key][query];
        const auto hidden = hn::RebindMask(kFloats, this_key < hn::LoadU(kInts, first_keys_ + query));
        store(lanes, hn::IfThenElse(hidden, splat(-HUGE_VALF), load(lanes)));
      }
    }
  }

  bool has_dropout() const { return head_.counters != nullptr; }

  /// Gives `if_kept` to the weights on those keys that dropout keeps, and 0 to the others.
  HWY_FLATTEN void draw_dropout(KeyRun keys, float if_kept, ScoreTile& factors) const {
    static_assert(kQueries == kGroupsPerDraw);
    const DropoutSite site = head_.options.dropout;
    const Vec scale = splat(if_kept);
    const uint64_t groups_per_query = attention_group(0, 1, 0, head_.padded_length);
    for (int64_t key = 0; key < keys.count(); key += DropoutSite::kGroup) {
      const uint64_t group = attention_group(head_.options.first_head + head_.head, first_, keys.in_row + key,
                                             head_.padded_length);
      const DropoutMasks masks = draw_masks(site, *head_.counters, head_.sample, group, groups_per_query);
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        const IntVec bits = hn::LoadU(kInts, &masks[query]);
        for (int bit = 0; bit < DropoutSite::kGroup; ++bit) {
          const auto kept = hn::RebindMask(kFloats, hn::TestBit(bits, splat_int(1 << bit)));
          store(&factors.at[key + bit][query], hn::IfThenElseZero(kept, scale));
        }
      }
    }
  }

 private:
  const AttentionHead& head_;
  int64_t first_;
  int32_t first_keys_[kQueries];
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
