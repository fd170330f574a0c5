#include <cfloat>
#include <cmath>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>

namespace lockstep::cuda {
namespace {

/// A log-sum-exp that takes its terms in one pass. The maximum is kept finite, so that a term of -infinity
/// counts for nothing, while +infinity and NaN come through to the result.
struct LogSumExp {
  float max = Max::kIdentity;
  float sum = 0;  ///< Of exp(term - max).

  __device__ void raise_max(float higher) {
    sum *= __expf(max - higher);
    max = higher;
  }

  template <int Size>
  __device__ void add(Pack<float, Size> terms) {
    float highest = max;
#pragma unroll
    for (int i = 0; i < Size; ++i) highest = fmaxf(highest, terms[i]);
    raise_max(fminf(highest, FLT_MAX));
#pragma unroll
    for (int i = 0; i < Size; ++i) sum += __expf(terms[i] - max);
  }

  __device__ float result() const { return max + logf(sum); }
};

// logits [rows, width] in packs, targets [rows] -> stats [rows, 2]. A block takes a row.
// Accesses: reads 1, writes 0, narrow 5 (a few numbers for each row).
template <class P>
__global__ void logit_stats(const P* logits, const int32_t* targets, float* stats, int64_t width,
                            VocabularyShard shard) {
  const int64_t row = blockIdx.x;
  const P* packs = logits + row * width;
  const auto* elements = reinterpret_cast<const typename P::Element*>(packs);
  const int64_t whole_packs = shard.count / P::kSize;

  LogSumExp all;
  for_strided<4>(packs, threadIdx.x, whole_packs, blockDim.x, [&](Floats<P> values) { all.add(values); });
  const int64_t leftover = whole_packs * P::kSize + threadIdx.x;
  if (leftover < shard.count) all.add(Pack<float, 1>{{to_float(elements[leftover])}});

  all.raise_max(block_reduce<Max>(all.max));
  all.sum = block_reduce<Sum>(all.sum);
  if (threadIdx.x != 0) return;
  const int64_t target = int64_t{targets[row]} - shard.first;
  stats[2 * row] = all.result();
  stats[2 * row + 1] = target >= 0 && target < shard.count ? to_float(elements[target]) : 0;
}

constexpr int kLossThreads = 1024;

// stats [shards, rows, 2], targets [rows] -> lse [rows], loss [1]. One block does it all.
// Accesses: exempt (it moves a few numbers for each row or group).
__global__ void __launch_bounds__(kLossThreads)
    token_loss(const float* stats, const int32_t* targets, float* lse, float* loss, int64_t shards,
               int64_t rows, bool accumulates) {
  float total = 0;
  for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
    const bool has_loss = targets[row] >= 0;
    LogSumExp all;
    float target_logit = 0;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const float* pair = stats + 2 * (shard * rows + row);
      all.add(Pack<float, 1>{{pair[0]}});
      target_logit += pair[1];
    }
    lse[row] = all.result();
    if (has_loss) total += all.result() - target_logit;
  }
  total = block_reduce<Sum>(total);
  if (threadIdx.x == 0) *loss = accumulates ? *loss + total : total;
}

/// Turns the logits of one row into their gradient.
struct RowGradient {
  /// Of the pack that starts at column `first`.
  template <int Size>
  __device__ Pack<float, Size> operator()(Pack<float, Size> values, int first) const {
    // Both count from the start of this pack.
    const int live = target >= 0 ? shard.count - first : 0;
    const int64_t hot = int64_t{target} - shard.first - first;
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      const float probability = __expf(values[i] - lse);
      values[i] = i < live ? dloss * (i == hot ? probability - 1 : probability) : 0;
    }
    return values;
  }

  VocabularyShard shard;
  int32_t target;
  float lse, dloss;
};

// logits, dlogits [rows, width] in packs; lse, targets [rows]; dloss [rows] with a step of 1, or else [1].
// A thread takes a pack.
// Accesses: reads 1, writes 1, narrow 3 (a few numbers for each row).
template <class P>
__global__ void logit_gradient(const P* logits, const float* lse, const int32_t* targets, const float* dloss,
                               P* dlogits, int64_t rows, int width, int step, VocabularyShard shard) {
  const int64_t at = thread_index();
  if (at >= rows * width) return;
  const int64_t row = at / width;
  const Floats<P> values = to_floats(logits[at]);
  const RowGradient gradient{shard, targets[row], lse[row], dloss[row * step]};
  dlogits[at] = from_floats<P>(gradient(values, static_cast<int>(at % width) * P::kSize));
}

constexpr int kMostRowThreads = 1024;

// logits, dlogits [rows, width] in packs; targets [rows]; dloss [1]; stats [rows, 2]. A block takes a row,
// and holds its first `held` packs in shared memory. Only the others are read again, soon enough to be
// cached.
// Accesses: reads 1, writes 1, narrow 5 (a few numbers for each row).
template <class P>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    logit_stats_and_gradient(const P* logits, const int32_t* targets, const float* dloss, float* stats,
                             P* dlogits, int width, int held, VocabularyShard shard) {
  const int64_t row = blockIdx.x;
  const P* packs = logits + row * width;
  P* results = dlogits + row * width;
  P* kept = shared_memory<P>() + kBlockReduceBytes / sizeof(P);
  const int32_t target = targets[row];
  const bool reads_target = threadIdx.x == 0 && target >= 0 && target < shard.count;
  const float target_logit =
      reads_target ? to_float(reinterpret_cast<const typename P::Element*>(packs)[target]) : 0;

  // Calls `visit(values, column)` for this thread's share of the packs `begin` to `end`.
  const auto for_mine = [](const P* from, int begin, int end, auto visit) {
    int column = begin + static_cast<int>(threadIdx.x);
    for_strided<4>(from, column, end, blockDim.x, [&](Floats<P> values) {
      visit(values, column);
      column += static_cast<int>(blockDim.x);
    });
  };

  LogSumExp all;
  for_mine(packs, 0, width, [&](Floats<P> values, int column) {
    if (column < held) kept[column] = from_floats<P>(values);
    if (const int live = shard.count - column * P::kSize; live < P::kSize) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) values[i] = i < live ? values[i] : -INFINITY;
    }
    all.add(values);
  });
  all.raise_max(block_reduce<Max>(all.max));
  all.sum = block_reduce<Sum>(all.sum);
  const RowGradient gradient{shard, target, all.result(), *dloss};
  if (threadIdx.x == 0) {
    stats[2 * row] = gradient.lse;
    stats[2 * row + 1] = target_logit;
  }
  __syncthreads();  // the gradient may overwrite the target's logit

  const auto put = [&](Floats<P> values, int column) {
    results[column] = from_floats<P>(gradient(values, column * P::kSize));
  };
  for_mine(packs, held, width, put);
  for_mine(kept, 0, held, put);
}

Kernel make_logit_stats(const LogitStats& op, const Signature& signature, Context& context) {
  return [shard = op.shard, logits = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(logits.dtype, logits.columns(), {args.inputs[0]}, [&]<class P>(P) {
      constexpr int kPacksPerThread = 8;
      constexpr int kMaxThreads = 512;
      const int64_t width = logits.columns() / P::kSize;
      const Grid grid{narrow<unsigned>(logits.rows()), block_threads(width / kPacksPerThread, kMaxThreads),
                      kBlockReduceBytes};
      launch(logit_stats<P>, grid, context.stream, args.in<P>(0), args.in<int32_t>(1), args.out<float>(0),
             width, shard);
    });
  };
}

Kernel make_token_loss(const TokenLoss& /*op*/, const Signature& signature, Context& context) {
  const int64_t shards = signature.inputs[0].shape[0];
  const int64_t rows = signature.inputs[1].elements();
  const bool accumulates = signature.accumulates[1];
  return [=, &context](const KernelArgs& args) {
    launch(token_loss, {1, block_threads(rows, kLossThreads), kBlockReduceBytes}, context.stream,
           args.in<float>(0), args.in<int32_t>(1), args.out<float>(0), args.out<float>(1), shards, rows,
           accumulates);
  };
}

Kernel make_logit_gradient(const LogitGradient& op, const Signature& signature, Context& context) {
  return [shard = op.shard, logits = signature.inputs[0], step = signature.inputs[3].elements() > 1 ? 1 : 0,
          &context](const KernelArgs& args) {
    with_pack_type(logits.dtype, logits.columns(), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      launch(logit_gradient<P>, one_thread_each(logits.elements() / P::kSize), context.stream, args.in<P>(0),
             args.in<float>(1), args.in<int32_t>(2), args.in<float>(3), args.out<P>(0), logits.rows(),
             narrow<int>(logits.columns()) / P::kSize, step, shard);
    });
  };
}

Kernel make_stats_and_gradient(const LogitStatsAndGradient& op, const Signature& signature,
                               Context& context) {
  return [shard = op.shard, logits = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(logits.dtype, logits.columns(), {args.inputs[0], args.outputs[1]}, [&]<class P>(P) {
      constexpr int kPacksPerThread = 16;
      const int width = narrow<int>(logits.columns()) / P::kSize;
      const int held =
          std::min(width, narrow<int>((context.max_shared_bytes - kBlockReduceBytes) / sizeof(P)));
      const Grid grid{narrow<unsigned>(logits.rows()),
                      block_threads(width / kPacksPerThread, kMostRowThreads),
                      kBlockReduceBytes + held * sizeof(P)};
      launch(logit_stats_and_gradient<P>, grid, context.stream, args.in<P>(0), args.in<int32_t>(1),
             args.in<float>(2), args.out<float>(0), args.out<P>(1), width, held, shard);
    });
  };
}

}  // namespace

void add_cross_entropy_kernels(KernelTable<Context>& table) {
  table.add(make_logit_stats);
  table.add(make_token_loss);
  table.add(make_logit_gradient);
  table.add(make_stats_and_gradient);
}

}  // namespace lockstep::cuda
