#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

namespace lockstep::cuda {
namespace {

/// Unlike Max, it keeps NaN and -infinity.
struct HigherLogit {
  static constexpr float kIdentity = kLowestLogit;
  __device__ float operator()(float a, float b) const { return outranks(b, a) ? b : a; }
};

// logits [rows, width] in packs, targets [rows] -> results [rows, 2]. A block takes a row. The target wins if
// it outranks all before it and none after it outranks it, so no thread keeps an index.
// Accesses: reads 1, writes 0, narrow 5 (a few numbers for each row).
template <class P>
__global__ void top_logit(const P* logits, const int32_t* targets, float* results, int64_t width,
                          VocabularyShard shard) {
  const int64_t row = blockIdx.x;
  const P* packs = logits + row * width;
  const auto* elements = reinterpret_cast<const typename P::Element*>(packs);
  const int64_t target = int64_t{targets[row]} - shard.first;
  const int64_t whole_packs = shard.count / P::kSize;

  float highest = kLowestLogit;
  float highest_before = kLowestLogit;
  const auto take = [&](int64_t column, float logit) {
    highest = HigherLogit()(highest, logit);
    if (column < target) highest_before = highest;  // a thread meets its columns in order
  };
  int64_t pack = threadIdx.x;
  for_strided<4>(packs, threadIdx.x, whole_packs, blockDim.x, [&](Floats<P> values) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) take(pack * P::kSize + i, values[i]);
    pack += blockDim.x;
  });
  const int64_t leftover = whole_packs * P::kSize + threadIdx.x;
  if (leftover < shard.count) take(leftover, to_float(elements[leftover]));

  highest = block_reduce<HigherLogit>(highest);
  highest_before = block_reduce<HigherLogit>(highest_before);
  if (threadIdx.x != 0) return;
  bool wins = false;
  if (target >= 0 && target < shard.count) {
    const float logit = to_float(elements[target]);
    wins = !outranks(highest, logit) && (target == 0 || outranks(logit, highest_before));
  }
  results[2 * row] = highest;
  results[2 * row + 1] = wins ? 1 : 0;
}

// results [shards, rows, 2], targets [rows] -> count [1]. One block does it all.
// Accesses: exempt (it moves a few numbers for each row or group).
__global__ void count_correct(const float* results, const int32_t* targets, float* count, int64_t shards,
                              int64_t rows, bool accumulates) {
  float correct = 0;
  for (int64_t row = threadIdx.x; row < rows; row += blockDim.x) {
    if (is_correct(results + 2 * row, shards, 2 * rows, targets[row])) correct += 1;
  }
  correct = block_reduce<Sum>(correct);
  if (threadIdx.x == 0) *count = accumulates ? *count + correct : correct;
}

Kernel make_top_logit(const TopLogit& op, const Signature& signature, Context& context) {
  return [shard = op.shard, logits = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(logits.dtype, logits.columns(), {args.inputs[0]}, [&]<class P>(P) {
      constexpr int kPacksPerThread = 8;
      const int64_t width = logits.columns() / P::kSize;
      const Grid grid{narrow<unsigned>(logits.rows()), block_threads(width / kPacksPerThread),
                      kBlockReduceBytes};
      launch(top_logit<P>, grid, context.stream, args.in<P>(0), args.in<int32_t>(1), args.out<float>(0),
             width, shard);
    });
  };
}

Kernel make_count_correct(const CountCorrect& /*op*/, const Signature& signature, Context& context) {
  const int64_t shards = signature.inputs[0].shape[0];
  const int64_t rows = signature.inputs[0].shape[1];
  const bool accumulates = signature.accumulates[0];
  return [=, &context](const KernelArgs& args) {
    launch(count_correct, {1, block_threads(rows), kBlockReduceBytes}, context.stream, args.in<float>(0),
           args.in<int32_t>(1), args.out<float>(0), shards, rows, accumulates);
  };
}

}  // namespace

void add_accuracy_kernels(KernelTable<Context>& table) {
  table.add(make_top_logit);
  table.add(make_count_correct);
}

}  // namespace lockstep::cuda
