#include <cfloat>

#include <lockstep/kernels/attention.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention.cpp"
#include <lockstep/kernels/cpu/attention_head.h>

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

  void normalise(const Tile out_t) const {
    for (int64_t query = 0; query < kQueries; query += kLanes) {
      scale_columns(out_t, query, splat(1) / load(sum_ + query));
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

void drop_weights(const AttentionHead& head, int64_t first_key, ScoreTile& weights) {
  ScoreTile factors;
  head.draw_dropout(first_key, factors);
  for (int64_t key = 0; key < head.keys_from(first_key); ++key) {
    for (int64_t query = 0; query < kQueries; query += kLanes) {
      store(&weights.at[key][query], load(&weights.at[key][query]) * load(&factors.at[key][query]));
    }
  }
}

void attend(AttentionHead& head, Output out, float* lse) {
  const Tile out_t = head.take_columns();
  ScoreTile weights;
  for (int64_t first_query = 0; first_query < head.length(); first_query += kQueries) {
    head.read_queries(first_query);
    clear(out_t.data, out_t.rows * kQueries);
    OnlineSoftmax softmax;
    for (int64_t first_key = head.first_key(); first_key < head.end_of_keys(); first_key += kKeys) {
      const int64_t keys = head.keys_from(first_key);
      head.score(first_key, weights);
      softmax.absorb(weights, keys, out_t);
      if (head.has_dropout()) drop_weights(head, first_key, weights);
      multiply<Product::add>(head.values().slice(first_key, keys).transposed(), weights.first(keys), out_t);
    }
    softmax.normalise(out_t);

    const Tile out_rows = head.queries();  // which are not needed again
    transpose(out_t, 1, out_rows);
    head.slices().out.write(out_rows, out, first_query);
    for (int64_t query = 0; query < std::min(kQueries, head.length() - first_query); ++query) {
      lse[first_query + query] = softmax.log_sum_exp(query);
    }
  }
  head.slices().out.clear_padding(out);
  std::fill(lse + head.length(), lse + head.slices().out.row_length, 0.0F);
}

Kernel attention_kernel(const Attention& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const AttentionTiling tiling(op.options.layout, signature.inputs[0]);
  return [=, options = op.options, threads = context.threads](const KernelArgs& args) {
    const OptionalInputs optional(options, args, 1);
    auto* scratch = Scratch(args.workspace).take<float>(threads * tiling.forward_floats());
    in_parallel(threads, tiling.tasks, tiling.length * tiling.padded_dim * 8, [&](Share share) {
      for (int64_t task = share.begin; task < share.end; ++task) {
        AttentionHead head(options, tiling, task, {args.inputs[0], dtype}, optional,
                           scratch + share.thread * tiling.forward_floats());
        attend(head, {args.outputs[0], dtype}, args.out<float>(1) + task * tiling.length);
      }
    });
  };
}

}  // namespace

void add_attention_kernels(KernelTable<Context>& table) {
  table.add(attention_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
