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
void softmax_backward(const AttentionHead& head, int64_t first_key, const QueryStats& stats,
                      ScoreTile& scores, ScoreTile& gradients) {
  const int64_t keys = head.keys_from(first_key);
  const bool has_dropout = head.has_dropout();
  const Vec scale = splat(head.scale());
  ScoreTile factors;
  if (has_dropout) head.draw_dropout(first_key, factors);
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

/// Writes the queries' gradient, and leaves the keys' and then the values' in `key_gradients`.
void attend_backward(AttentionHead& head, Input out, const float* lse, Input dout, Output dqkv,
                     float* key_gradients) {
  const Tile douts = head.take_rows(kQueries);
  const Tile douts_t = head.take_columns();
  const Tile dqueries_t = head.take_columns();
  const Tile shape = head.keys();
  const Tile dkeys{key_gradients, shape.rows, shape.columns, shape.row_step};
  const Tile dvalues = dkeys.slice(shape.rows, shape.rows);
  clear(key_gradients, 2 * shape.rows * shape.row_step);

  ScoreTile weights;
  ScoreTile gradients;
  for (int64_t first_query = 0; first_query < head.length(); first_query += kQueries) {
    head.read_queries(first_query);
    head.slices().out.read(dout, first_query, douts);
    transpose(douts, 1, douts_t);
    const QueryStats stats = measure_queries(head.slices().out, out, lse, first_query, douts);
    clear(dqueries_t.data, dqueries_t.rows * kQueries);

    for (int64_t first_key = head.first_key(); first_key < head.end_of_keys(); first_key += kKeys) {
      const int64_t keys = head.keys_from(first_key);
      head.score(first_key, weights);
      multiply<Product::assign>(head.values().slice(first_key, keys), douts_t, gradients.first(keys));
      softmax_backward(head, first_key, stats, weights, gradients);
      multiply<Product::add>(weights.first(keys), douts, dvalues.slice(first_key, keys));
      multiply<Product::add>(gradients.first(keys), head.queries(), dkeys.slice(first_key, keys));
      multiply<Product::add>(head.keys().slice(first_key, keys).transposed(), gradients.first(keys),
                             dqueries_t);
    }

    const Tile dqueries = head.queries();  // which are not needed again
    transpose(dqueries_t, 1, dqueries);
    head.slices().query.write(dqueries, dqkv, first_query);
  }
  head.slices().query.clear_padding(dqkv);
}

/// Sums, in order, what a group of query heads left in `key_gradients`, and writes it out.
void write_key_gradients(const HeadSlices& slices, const AttentionTiling& tiling, float* key_gradients,
                         Output dqkv) {
  const int64_t floats = 2 * tiling.sequence_floats();
  for (int64_t member = 1; member < tiling.group; ++member) {
    add(key_gradients, key_gradients + member * floats, key_gradients, floats);
  }
  const Tile dkeys{key_gradients, tiling.padded_length, tiling.padded_dim, tiling.padded_dim};
  slices.key.write(dkeys, dqkv, 0);
  slices.value.write(dkeys.slice(dkeys.rows, dkeys.rows), dqkv, 0);
  slices.key.clear_padding(dqkv);
  slices.value.clear_padding(dqkv);
}

Kernel attention_backward_kernel(const AttentionBackward& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const AttentionTiling tiling(op.options.layout, signature.inputs[0]);
  return [=, options = op.options, threads = context.threads](const KernelArgs& args) {
    const OptionalInputs optional(options, args, 4);
    const Output dqkv(args.outputs[0], dtype);
    Scratch workspace(args.workspace);
    auto* scratch = workspace.take<float>(threads * tiling.backward_floats());
    auto* all_key_gradients = workspace.take<float>(tiling.key_gradient_floats(threads));
    const auto key_gradients = [&](int64_t slot) {
      return all_key_gradients + slot * 2 * tiling.sequence_floats();
    };
    const bool grouped = tiling.group > 1;

    in_parallel(threads, tiling.tasks, tiling.length * tiling.padded_dim * 16, [&](Share share) {
      for (int64_t task = share.begin; task < share.end; ++task) {
        AttentionHead head(options, tiling, task, {args.inputs[0], dtype}, optional,
                           scratch + share.thread * tiling.backward_floats());
        float* gradients = key_gradients(grouped ? task : share.thread);
        attend_backward(head, {args.inputs[1], dtype}, args.in<float>(2) + task * tiling.length,
                        {args.inputs[3], dtype}, dqkv, gradients);
        if (!grouped) write_key_gradients(head.slices(), tiling, gradients, dqkv);
      }
    });
    if (!grouped) return;
    in_parallel(threads, tiling.tasks / tiling.group, tiling.group * tiling.sequence_floats(),
                [&](Share groups) {
                  for (int64_t task = groups.begin * tiling.group; task < groups.end * tiling.group;
                       task += tiling.group) {
                    write_key_gradients({options.layout, tiling, task, optional.lengths}, tiling,
                                        key_gradients(task), dqkv);
                  }
                });
  };
}

}  // namespace

void add_attention_backward_kernels(KernelTable<Context>& table) {
  table.add(attention_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
