#include <cfloat>

#include <lockstep/kernels/ops/attention/attention.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention/attention.cpp"
#include <lockstep/kernels/cpu/attention/head.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// The softmax of a tile of queries over the keys seen so far.
class OnlineSoftmax {
 public:
  OnlineSoftmax() { std::fill_n(largest_, kQueries, -FLT_MAX); }

  /// Turns scores into weights relative to the largest score yet, and rescales `out_t` to match.
  void absorb(ScoreTile& scores, int64_t keys, const Tile out_t) {
    for (int64_t query = 0; query < kQueries; query += kLanes) {
      const Vec before = load(largest_ + query);
      Vec largest = before;
      for (int64_t key = 0; key < keys; ++key) largest = hn::Max(largest, load(&scores.at[key][query]));
      Vec sum = splat(0);
      for (int64_t key = 0; key < keys; ++key) {
        const Vec weight = exp(load(&scores.at[key][query]) - largest);
        store(&scores.at[key][query], weight);
        sum += weight;
      }
      const Vec shrink = exp(before - largest);
      store(largest_ + query, largest);
      store(sum_ + query, hn::MulAdd(load(sum_ + query), shrink, sum));
      scale_columns(out_t, query, shrink);
    }
  }

  void normalise(const Tile out_t, float factor) const {
    for (int64_t query = 0; query < kQueries; query += kLanes) {
      scale_columns(out_t, query, splat(factor) / load(sum_ + query));
    }
  }

  float log_sum_exp(int64_t query) const { return largest_[query] + std::log(sum_[query]); }

 private:
  static HWY_INLINE void scale_columns(const Tile tile, int64_t first, Vec factors) {
    for (int64_t row = 0; row < tile.rows; ++row)
      store(tile.row(row) + first, load(tile.row(row) + first) * factors);
  }

  float largest_[kQueries];
  float sum_[kQueries] = {};
};

/// The kept ones are scaled last of all, so that the largest is still 1, which no rounding changes.
void drop_weights(const QueryMask& mask, KeyRun keys, ScoreTile& weights) {
  ScoreTile factors;
  mask.draw_dropout(keys, 1, factors);
  for (int64_t key = 0; key < keys.count(); ++key) {
    for (int64_t query = 0; query < kQueries; query += kLanes) {
      store(&weights.at[key][query], load(&weights.at[key][query]) * load(&factors.at[key][query]));
    }
  }
}

/// What a tile of queries keeps from one block of keys to the next. Tiles whose names end in `_t` have a
/// column for each query.
struct QueryState {
  Tile queries_t;
  Tile out_t;
  OnlineSoftmax softmax;
};

void attend(const AttentionHead& head, const AttentionBlock& block, HeadTiles tiles, Input qkv, Output out,
            float* lse) {
  QueryState states[AttentionBlock::kSize / kQueries];
  const int64_t count = ceil_div(block.end() - block.first(), kQueries);
  const auto first_query = [&](int64_t tile) { return block.first() + tile * kQueries; };
  for (int64_t tile = 0; tile < count; ++tile) {
    QueryState& state = states[tile];
    state.queries_t = tiles.right_t(head.query.tokens(qkv, first_query(tile), kQueries));
    state.out_t = tiles.columns(kQueries);
    clear(state.out_t.data, state.out_t.rows * kQueries);
  }

  const Multiplier multiplier = tiles.multiplier();
  ScoreTile weights;
  ScoreTile pairs;
  const int64_t last = head.options.bidirectional ? block.blocks_in_row() - 1 : block.index;
  for (int64_t index = head.first_key(block.first()) / AttentionBlock::kSize; index <= last; ++index) {
    HeadTiles spare = tiles;
    const KeyBlock seen(block.sibling(index), multiplier);
    const Tile all_keys = spare.left(head.key.tokens(qkv, seen.first, seen.count), seen.count);
    const Tile values_t = spare.left_t(head.value.tokens(qkv, seen.first, seen.count), seen.count);
    for (int64_t tile = 0; tile < count; ++tile) {
      QueryState& state = states[tile];
      const QueryMask mask(head, first_query(tile));
      for (const KeyRun keys : mask.keys_in(seen)) {
        multiplier.assign(keys.rows_of(all_keys), state.queries_t, weights.first(keys.count()),
                          head.options.scale);
        mask.hide(keys, weights);
        state.softmax.absorb(weights, keys.count(), state.out_t);
        if (mask.has_dropout()) drop_weights(mask, keys, weights);
        multiplier.add(keys.columns_of(values_t, multiplier),
                       weights.as_right(multiplier, keys.count(), pairs), state.out_t);
      }
    }
  }

  const Tile rows = tiles.rows(kQueries);
  for (int64_t tile = 0; tile < count; ++tile) {
    const QueryState& state = states[tile];
    const int64_t first = first_query(tile);
    state.softmax.normalise(state.out_t, head.options.dropout.scale());
    transpose(state.out_t, rows);
    head.out.write(rows, out, first);
    for (int64_t query = 0; query < std::min(kQueries, head.length - first); ++query)
      lse[head.first_lse + first + query] = state.softmax.log_sum_exp(query);
  }
}

Kernel attention_kernel(const Attention& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const AttentionTiling tiling(op.options, signature.inputs);
  const Multiplier multiplier(dtype, context.bf16_unit);
  return [=, options = op.options, threads = context.threads](const KernelArgs& args) {
    Scratch workspace(args.workspace);
    const AttentionRows rows(options, tiling, args, 1, workspace);
    const Output out(args.outputs[0], dtype);
    auto* lse = args.out<float>(1);
    auto* scratch = workspace.take<float>(threads * tiling.forward_floats());
    const int64_t width = tiling.heads * tiling.head_dim;
    for (const TokenRun padding : rows.padding) {
      clear(out + padding.first * width, padding.length * width);
      for (int64_t head = 0; head < tiling.heads; ++head)
        clear(lse + tiling.lse_index(padding.first, head), padding.length);
    }
    share_tasks(threads, std::ssize(rows.blocks) * tiling.heads, tiling.block_floats() * 8,
                [&](int64_t task, int thread) {
                  const AttentionBlock& block = rows.blocks[task / tiling.heads];
                  attend({options, tiling, rows, block, task % tiling.heads}, block,
                         {tiling, multiplier, scratch + thread * tiling.forward_floats()},
                         {args.inputs[0], dtype}, out, lse);
                });
  };
}

}  // namespace

void add_attention_kernels(KernelTable<Context>& table) {
  table.add(attention_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
