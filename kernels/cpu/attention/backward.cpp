#include <lockstep/kernels/ops/attention/attention.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention/backward.cpp"
#include <lockstep/kernels/cpu/attention/head.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// What the softmax's gradient needs to know of each query in a tile. Zero for padding.
struct QueryStats {
  float lse[kQueries] = {};
  float out_dot_dout[kQueries] = {};
};

QueryStats measure_queries(const Matrix& outs, const Matrix& douts, const float* lse) {
  QueryStats stats;
  for (int64_t query = 0; query < outs.rows; ++query) {
    const Input out = outs.data + query * outs.step;
    const Input dout = douts.data + query * douts.step;
    Vec dot = splat(0);
    for (const Lanes at : vectors(outs.columns)) dot = hn::MulAdd(out[at], dout[at], dot);
    stats.out_dot_dout[query] = sum_of_lanes(dot);
    stats.lse[query] = lse[query];
  }
  return stats;
}

/// Turns `scores` into the weights that forward used, and `gradients` from those weights' into q·k's.
void softmax_backward(const QueryMask& mask, KeyRun run, const QueryStats& stats,
                      const AttentionOptions& options, ScoreTile& scores, ScoreTile& gradients) {
  const int64_t keys = run.count();
  const bool has_dropout = mask.has_dropout();
  const Vec scale = splat(options.scale);
  ScoreTile factors;
  if (has_dropout) mask.draw_dropout(run, options.dropout.scale(), factors);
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
        seen_(keys, tiles.multiplier()),
        keys_(tiles.left(head.key.tokens(tensors.qkv, seen_.first, seen_.count), seen_.count)),
        keys_t_(tiles.left_t(head.key.tokens(tensors.qkv, seen_.first, seen_.count), seen_.count)),
        values_(tiles.left(head.value.tokens(tensors.qkv, seen_.first, seen_.count), seen_.count)),
        dkeys_(tiles.rows(seen_.count)),
        dvalues_(tiles.rows(seen_.count)),
        spare_(tiles) {
    Multiplier().pack_left(gathered(head.key, seen_.first, seen_.count), dkeys_);
    Multiplier().pack_left(gathered(head.value, seen_.first, seen_.count), dvalues_);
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

  /// The gradients that earlier pairs have left, of which a row of one block has none.
  Matrix gathered(const HeadSlice& slice, int64_t first, int64_t count) const {
    return block_.blocks_in_row() > 1 ? slice.tokens(tensors_.sums, first, count)
                                      : Matrix(tensors_.sums, 0, 0, 0);
  }

  void add_queries(const AttentionHead& head, int64_t first) const {
    const QueryMask mask(head, first);
    if (!is_last_ && mask.keys_in(seen_).left <= 0) return;
    HeadTiles tiles = spare_;
    const Multiplier multiplier = tiles.multiplier();
    const Matrix query_rows = head.query.tokens(tensors_.qkv, first, kQueries);
    const Matrix dout_rows = head.out.tokens(tensors_.dout, first, kQueries);
    const Tile queries = tiles.right(query_rows);
    const Tile douts = tiles.right(dout_rows);
    const Tile queries_t = tiles.right_t(query_rows);
    const Tile douts_t = tiles.right_t(dout_rows);
    const Tile dqueries_t = tiles.columns(kQueries);
    Multiplier().pack_right(gathered(head.query, first, kQueries).transposed(), dqueries_t);
    const QueryStats stats = measure_queries(head.out.tokens(tensors_.out, first, kQueries), dout_rows,
                                             tensors_.lse + head.first_lse + first);

    ScoreTile weights;
    ScoreTile gradients;
    ScoreTile pairs;
    for (const KeyRun keys : mask.keys_in(seen_)) {
      const int64_t count = keys.count();
      multiplier.assign(keys.rows_of(keys_), queries_t, weights.first(count), head.options.scale);
      mask.hide(keys, weights);
      multiplier.assign(keys.rows_of(values_), douts_t, gradients.first(count));
      softmax_backward(mask, keys, stats, head.options, weights, gradients);
      multiplier.add(weights.as_left(multiplier, count, pairs), douts, keys.rows_of(dvalues_));
      multiplier.add(gradients.as_left(multiplier, count, pairs), queries, keys.rows_of(dkeys_));
      multiplier.add(keys.columns_of(keys_t_, multiplier), gradients.as_right(multiplier, count, pairs),
                     dqueries_t);
    }
    const Tile dqueries = tiles.rows(kQueries);
    transpose(dqueries_t, dqueries);
    head.query.write(dqueries, target(), first);
  }

  const BackwardTensors& tensors_;
  const AttentionBlock& block_;  // of queries
  bool is_last_;                 // of the pairs that either block is in
  KeyBlock seen_;
  Tile keys_;
  Tile keys_t_;
  Tile values_;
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
  const Multiplier multiplier(dtype, context.bf16_unit);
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
                                         {tiling, multiplier, scratch + thread * tiling.backward_floats()});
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
