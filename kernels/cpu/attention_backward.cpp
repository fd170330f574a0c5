#include <lockstep/kernels/attention.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention_backward.cpp"
#include <lockstep/kernels/cpu/attention_head.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// What the softmax's gradient needs to know of each query in a tile. Zero for padding.
struct QueryStats {
  float lse[kQueries] = {};
  float out_dot_dout[kQueries] = {};
};

QueryStats measure_queries(const HeadSlice& slice, Input out, const float* lse, int64_t first,
                           const Tile douts) {
  QueryStats stats;
  for (int64_t query = 0; query < std::min(kQueries, slice.length - first); ++query) {
    const Input row = out + slice.offset(first + query);
    Vec dot = splat(0);
    for (const Lanes at : vectors(slice.head_dim))
      dot = hn::MulAdd(row[at], load(douts.row(query) + at.index), dot);
    stats.out_dot_dout[query] = sum_of_lanes(dot);
    stats.lse[query] = lse[first + query];
  }
  return stats;
}

/// Turns `scores` into the weights that forward used, and `gradients` from those weights' into q·k's.
void softmax_backward(const QueryMask& mask, KeyRun run, const QueryStats& stats, float score_scale,
                      ScoreTile& scores, ScoreTile& gradients) {
  const int64_t keys = run.count();
  const bool has_dropout = mask.has_dropout();
  const Vec scale = splat(score_scale);
  ScoreTile factors;
  if (has_dropout) mask.draw_dropout(run, factors);
  for (int64_t query = 0; query < kQueries; query += kLanes) {
    const Vec lse = load(stats.lse + query);
    const Vec out_dot_dout = load(stats.out_dot_dout + query);
    for (int64_t key = 0; key < keys; ++key) {
      const Vec probability = exp(load(&scores.at[key][query]) - lse);
      const Vec factor = has_dropout ? load(&factors.at[key][query]) : splat(1);
      const Vec centred = hn::MulSub(load(&gradients.at[key][query]), factor, out_dot_dout);
      store(&scores.at[key][query], probability * factor);
      store(&gradients.at[key][query], probability * centred * scale);
    }
  }
}

/// The kernel's tensors, and `sums`, which is laid out as qkv is. There a row of several blocks gathers its
/// gradients in FP32.
struct BackwardTensors {
  Input qkv;
  Input out;
  const float* lse;
  Input dout;
  Output dqkv;
  float* sums;
};

/// The work of a block of queries on a block of keys, for all the query heads that share those.
/// Tiles whose names end in `_t` have a column for each query.
class BlockPair {
 public:
  BlockPair(const BackwardTensors& tensors, const AttentionHead& head, const AttentionBlock& queries,
            const AttentionBlock& keys, HeadTiles tiles)
      : tensors_(tensors),
        block_(queries),
        is_last_(queries.index == keys.index),
        seen_(head, keys, tensors.qkv, tiles),
        dkeys_(tiles.rows(seen_.count)),
        dvalues_(tiles.rows(seen_.count)),
        spare_(tiles) {
    resume(head.key, seen_.first, dkeys_);
    resume(head.value, seen_.first, dvalues_);
  }

  void add_head(const AttentionHead& head) const {
    for (int64_t first = block_.first(); first < block_.end(); first += kQueries) add_queries(head, first);
  }

  void finish(const AttentionHead& head) const {
    head.key.write(dkeys_, target(), seen_.first);
    head.value.write(dvalues_, target(), seen_.first);
  }

 private:
  Output target() const { return is_last_ ? tensors_.dqkv : Output(tensors_.sums); }

  /// Starts `tile` from what earlier pairs have gathered.
  void resume(const HeadSlice& slice, int64_t first, const Tile tile) const {
    if (block_.blocks_in_row() > 1) return slice.read(tensors_.sums, first, tile);
    clear(tile.data, tile.rows * tile.row_step);
  }

  void add_queries(const AttentionHead& head, int64_t first) const {
    const QueryMask mask(head, first);
    if (!is_last_ && mask.keys_in(seen_).left <= 0) return;
    HeadTiles tiles = spare_;
    const Tile queries = tiles.rows(kQueries);
    const Tile douts = tiles.rows(kQueries);
    const Tile queries_t = tiles.columns(kQueries);
    const Tile douts_t = tiles.columns(kQueries);
    const Tile dqueries_t = tiles.columns(kQueries);
    resume(head.query, first, queries);
    transpose(queries, 1, dqueries_t);
    head.query.read(tensors_.qkv, first, queries);
    transpose(queries, head.options.scale, queries_t);
    head.out.read(tensors_.dout, first, douts);
    transpose(douts, 1, douts_t);
    const QueryStats stats =
        measure_queries(head.out, tensors_.out, tensors_.lse + head.first_lse, first, douts);

    ScoreTile weights;
    ScoreTile gradients;
    for (const KeyRun keys : mask.keys_in(seen_)) {
      const int64_t count = keys.count();
      multiply<Product::assign>(keys.of(seen_.keys), queries_t, weights.first(count));
      mask.hide(keys, weights);
      multiply<Product::assign>(keys.of(seen_.values), douts_t, gradients.first(count));
      softmax_backward(mask, keys, stats, head.options.scale, weights, gradients);
      multiply<Product::add>(weights.first(count), douts, keys.of(dvalues_));
      multiply<Product::add>(gradients.first(count), queries, keys.of(dkeys_));
      multiply<Product::add>(keys.of(seen_.keys).transposed(), gradients.first(count), dqueries_t);
    }
    transpose(dqueries_t, 1, queries);
    head.query.write(queries, target(), first);
  }

  const BackwardTensors& tensors_;
  const AttentionBlock& block_;  // of queries
  bool is_last_;                 // of the pairs that either block is in
  KeyBlock seen_;
  Tile dkeys_;
  Tile dvalues_;
  HeadTiles spare_;
};

// Pairs of blocks go in rounds, by how far the keys are behind the queries, round the row's end if attention
// is bidirectional. No block is twice in a round, so threads can share even one head of one row, and each sum
// has a fixed order.
Kernel attention_backward_kernel(const AttentionBackward& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const AttentionTiling tiling(op.options, signature.inputs);
  return [=, options = op.options, threads = context.threads](const KernelArgs& args) {
    Scratch workspace(args.workspace);
    const AttentionRows rows(options, tiling, args, 4, workspace);
    auto* scratch = workspace.take<float>(threads * tiling.backward_floats());
    const BackwardTensors tensors{
        {args.inputs[0], dtype}, {args.inputs[1], dtype},  args.in<float>(2),
        {args.inputs[3], dtype}, {args.outputs[0], dtype}, workspace.take<float>(tiling.gradient_sum_floats)};
    const int64_t width = options.layout.packed_width();
    const int64_t kv_heads = options.layout.kv_heads;
    const auto blocks_in_rows_over = [&](int64_t blocks) {
      return std::ranges::count_if(
          rows.blocks, [=](const AttentionBlock& block) { return block.blocks_in_row() > blocks; });
    };

    for (const TokenRun padding : rows.padding)
      clear(tensors.dqkv + padding.first * width, padding.length * width);
    share_tasks(threads, blocks_in_rows_over(1), tiling.block_floats(), [&](int64_t task, int /*thread*/) {
      const AttentionBlock& block = rows.blocks[task];
      clear(tensors.sums + (block.row.first + block.first()) * width, (block.end() - block.first()) * width);
    });
    for (int64_t behind = rows.blocks.empty() ? 0 : rows.blocks[0].blocks_in_row(); behind-- > 0;) {
      share_tasks(threads, blocks_in_rows_over(behind) * kv_heads, tiling.block_floats() * 16,
                  [&](int64_t task, int thread) {
                    const AttentionBlock& queries = rows.blocks[task / kv_heads];
                    if (queries.index < behind && !options.bidirectional) return;
                    const int64_t blocks = queries.blocks_in_row();
                    const AttentionBlock keys = queries.sibling((queries.index + blocks - behind) % blocks);
                    const AttentionHead first(options, tiling, rows, queries, task % kv_heads * tiling.group);
                    if (keys.end() <= first.first_key(queries.first())) return;
                    const BlockPair pair(tensors, first, queries, keys,
                                         {tiling, scratch + thread * tiling.backward_floats()});
                    for (int64_t member = 0; member < tiling.group; ++member)
                      pair.add_head({options, tiling, rows, queries, first.head + member});
                    pair.finish(first);
                  });
    }
  };
}

}  // namespace

void add_attention_backward_kernels(KernelTable<Context>& table) {
  table.add(attention_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
