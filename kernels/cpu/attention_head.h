// What attention's forward and backward kernels share. Included once for each target: see simd.h.

#include <cmath>

#include <lockstep/kernels/cpu/dropout.h>
#include <lockstep/kernels/cpu/tile.h>
#include <lockstep/kernels/cpu/workspace.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int64_t kQueries = AttentionTiling::kQueries;
constexpr int64_t kKeys = AttentionTiling::kKeys;

/// A number for each key and query of a tile. Each query has a column, and so a vector lane, which lets
/// the softmax run down the rows with no sums across lanes.
struct ScoreTile {
  Tile first(int64_t keys) { return {&at[0][0], keys, kQueries, kQueries}; }

  alignas(64) float at[kKeys][kQueries];
};

/// One head's part of each token of a sample, inside a packed tensor.
struct HeadSlice {
  /// Fills `to` with the tokens from `first` on. The padding becomes zero.
  void read(Input tensor, int64_t first, const Tile to) const {
    const int64_t tokens = std::min(to.rows, length - first);
    if (tokens < to.rows || head_dim < to.columns) clear(to.data, to.rows * to.row_step);
    for (int64_t token = 0; token < tokens; ++token) {
      const Input source = tensor + offset(first + token);
      for (const Lanes at : vectors(head_dim)) store(to.row(token) + at.index, source[at]);
    }
  }

  void write(const Tile from, Output tensor, int64_t first) const {
    const int64_t tokens = std::min(from.rows, length - first);
    for (int64_t token = 0; token < tokens; ++token) {
      const Output target = tensor + offset(first + token);
      for (const Lanes at : vectors(head_dim)) target.set(at, load(from.row(token) + at.index));
    }
  }

  void clear_padding(Output tensor) const {
    for (int64_t token = length; token < row_length; ++token) clear(tensor + offset(token), head_dim);
  }

  int64_t offset(int64_t token) const { return start + token * token_step; }

  int64_t start;
  int64_t token_step;
  int64_t length;  ///< Without the row's padding, which `read` and `write` leave alone.
  int64_t row_length;
  int64_t head_dim;
};

/// Where one task's query head is in qkv and in out.
struct HeadSlices {
  HeadSlices(const HeadLayout& layout, const AttentionTiling& tiling, int64_t task, const int32_t* lengths)
      : sample(task / layout.heads), head(task % layout.heads) {
    const int length = unpadded_length(lengths, sample, static_cast<int>(tiling.length));
    const auto slice = [&](int64_t width, int64_t index) {
      return HeadSlice{sample * tiling.length * width + index * layout.head_dim, width, length, tiling.length,
                       layout.head_dim};
    };
    query = slice(layout.packed_width(), head);
    key = slice(layout.packed_width(), layout.heads + head / tiling.group);
    value = slice(layout.packed_width(), layout.heads + layout.kv_heads + head / tiling.group);
    out = slice(int64_t{layout.heads} * layout.head_dim, head);
  }

  int64_t sample;
  int64_t head;
  HeadSlice query, key, value, out;
};

/// The inputs that only some options call for, which come last. Null where absent.
struct OptionalInputs {
  OptionalInputs(const AttentionOptions& options, const KernelArgs& args, size_t first)
      : counters(options.dropout.active() ? args.in<DropoutCounters>(first) : nullptr),
        positions(options.in_documents ? args.in<int32_t>(args.inputs.size() - 1) : nullptr),
        lengths(options.padded ? args.in<int32_t>(args.inputs.size() - 1) : nullptr) {}

  const DropoutCounters* counters;
  const int32_t* positions;
  const int32_t* lengths;
};

/// One query head of one sample, with FP32 copies of its keys and values in one thread's scratch memory.
/// Tiles whose names end in `_t` have a column for each query.
class AttentionHead {
 public:
  AttentionHead(const AttentionOptions& options, const AttentionTiling& tiling, int64_t task, Input qkv,
                OptionalInputs optional, float* scratch)
      : options_(options),
        tiling_(tiling),
        slices_(options.layout, tiling, task, optional.lengths),
        qkv_(qkv),
        counters_(optional.counters),
        positions_(optional.positions ? optional.positions + slices_.sample * tiling.length : nullptr),
        scratch_(scratch),
        keys_(take_rows(tiling.padded_length)),
        values_(take_rows(tiling.padded_length)),
        queries_(take_rows(kQueries)),
        scaled_queries_t_(take_columns()) {
    slices_.key.read(qkv, 0, keys_);
    slices_.value.read(qkv, 0, values_);
  }

  /// Scratch for `count` tokens' rows.
  Tile take_rows(int64_t count) {
    const Tile tile{scratch_, count,
                    round_up<int64_t>(options_.layout.head_dim, std::max(kBlockRows, kBlockColumns)),
                    tiling_.padded_dim};
    scratch_ += count * tiling_.padded_dim;
    return tile;
  }

  /// Scratch for a tile of queries' rows, transposed.
  Tile take_columns() {
    const Tile rows = take_rows(kQueries);
    return {rows.data, rows.columns, kQueries, kQueries};
  }

  /// Moves on to the tile of queries that starts at `first`.
  void read_queries(int64_t first) {
    first_query_ = first;
    slices_.query.read(qkv_, first, queries_);
    transpose(queries_, options_.scale, scaled_queries_t_);
    for (int64_t i = 0; i < kQueries; ++i) {
      const auto query = static_cast<int>(std::min(first + i, length() - 1));
      first_keys_[i] = options_.first_key(query, positions_ ? positions_[query] : query);
    }
  }

  /// Where the queries' first tile of keys starts. None of them sees an earlier key.
  int64_t first_key() const {
    static_assert(DropoutSite::kGroup % kBlockRows == 0);
    return first_keys_[0] - first_keys_[0] % DropoutSite::kGroup;
  }

  /// Where their last tile of keys ends.
  int64_t end_of_keys() const {
    return options_.bidirectional ? round_up(length(), DropoutSite::kGroup) : first_query_ + kQueries;
  }

  /// How many keys from `first_key` on go into the next tile.
  int64_t keys_from(int64_t first_key) const { return std::min(end_of_keys() - first_key, kKeys); }

  /// The scaled products of those keys and the queries; -infinity where the query does not see the key.
  void score(int64_t first_key, ScoreTile& scores) const {
    const int64_t count = keys_from(first_key);
    multiply<Product::assign>(keys_.slice(first_key, count), scaled_queries_t_, scores.first(count));
    if (options_.bidirectional) {
      for (int64_t key = length() - first_key; key < count; ++key)
        std::fill_n(scores.at[key], kQueries, -HUGE_VALF);
      return;
    }
    for (int64_t key = std::max<int64_t>(first_query_ - first_key, 0); key < count; ++key) {
      const Vec first_to_see = splat(static_cast<float>(first_key + key - first_query_));
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        float* lanes = &scores.at[key][query];
        const auto hidden = hn::Iota(kFloats, static_cast<float>(query)) < first_to_see;
        store(lanes, hn::IfThenElse(hidden, splat(-HUGE_VALF), load(lanes)));
      }
    }
    // No query starts later than the last one.
    for (int64_t key = 0; key < std::min(first_keys_[kQueries - 1] - first_key, count); ++key) {
      const IntVec this_key = splat_int(static_cast<int32_t>(first_key + key));
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        float* lanes = &scores.at[key][query];
        const auto hidden = hn::RebindMask(kFloats, this_key < hn::LoadU(kInts, first_keys_ + query));
        store(lanes, hn::IfThenElse(hidden, splat(-HUGE_VALF), load(lanes)));
      }
    }
  }

  /// What dropout multiplies the weights on those keys by.
  HWY_FLATTEN void draw_dropout(int64_t first_key, ScoreTile& factors) const {
    static_assert(kQueries == kGroupsPerDraw);
    const DropoutSite site = options_.dropout;
    const Vec scale = splat(site.scale());
    const uint64_t groups_per_query = attention_group(0, 1, 0, tiling_.length);
    for (int64_t key = 0; key < keys_from(first_key); key += DropoutSite::kGroup) {
      const uint64_t group =
          attention_group(options_.first_head + slices_.head, first_query_, first_key + key, tiling_.length);
      const DropoutMasks masks = draw_masks(site, *counters_, slices_.sample, group, groups_per_query);
      for (int64_t query = 0; query < kQueries; query += kLanes) {
        const IntVec bits = hn::LoadU(kInts, &masks[query]);
        for (int bit = 0; bit < DropoutSite::kGroup; ++bit) {
          const auto kept = hn::RebindMask(kFloats, hn::TestBit(bits, splat_int(1 << bit)));
          store(&factors.at[key + bit][query], hn::IfThenElseZero(kept, scale));
        }
      }
    }
  }

  bool has_dropout() const { return counters_ != nullptr; }
  int64_t length() const { return slices_.query.length; }
  float scale() const { return options_.scale; }
  const HeadSlices& slices() const { return slices_; }
  Tile keys() const { return keys_; }
  Tile values() const { return values_; }
  Tile queries() const { return queries_; }

 private:
  const AttentionOptions& options_;
  const AttentionTiling& tiling_;
  HeadSlices slices_;
  Input qkv_;
  const DropoutCounters* counters_;  // null without dropout
  const int32_t* positions_;         // the sample's; null without documents
  float* scratch_;
  Tile keys_;
  Tile values_;
  Tile queries_;
  Tile scaled_queries_t_;
  int64_t first_query_ = 0;
  int32_t first_keys_[kQueries] = {};
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
