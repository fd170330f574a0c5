#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/update/exact.h>

namespace lockstep::cuda {
namespace {

constexpr int64_t kMostExactBlocks = 1024;

Grid striding_over(int64_t items, size_t shared_bytes = 0) {
  return {narrow<unsigned>(std::clamp<int64_t>(ceil_div(items, kBlockThreads), 1, kMostExactBlocks)),
          kBlockThreads, shared_bytes};
}

// stack [parts, packs], sum [packs]
// Accesses: reads 2, writes 1.
template <class F>
__global__ void add_in_order(const F* stack, F* sum, int64_t parts, int64_t packs) {
  const int64_t at = thread_index();
  if (at >= packs) return;
  F total = sum[at];
  for_strided<4>(stack, at, parts * packs, packs, [&](F part) { total = total + part; });
  sum[at] = total;
}

// Accesses: reads 1, writes 0.
template <class P>
__global__ void checksum(const P* x, uint32_t* result, int64_t packs) {
  uint32_t sum = 0;
  for (int64_t at = thread_index(); at < packs; at += int64_t{gridDim.x} * blockDim.x) {
    const P pack = x[at];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      uint32_t word = pack.words[i / 2];
      word = word >> (i % 2 * 16) & 0xFFFF;
      sum += word * static_cast<uint32_t>(2 * (at * P::kSize + i) + 1);
    }
  }
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  if (threadIdx.x % kWarpSize == 0) atomicAdd(result, sum);
}

// To a 64-bit number in two words, which may be less aligned than it would need.
__device__ void add_wide(uint32_t* number, uint32_t low, uint32_t high) {
  const uint32_t before = atomicAdd(number, low);
  high += before + low < before ? 1 : 0;
  if (high > 0) atomicAdd(number + 1, high);
}

// A warp takes a block of x at a time.
// Accesses: exempt (a block is summed in one order at any alignment, by loads that fill their lines).
__global__ void bin_squares(const float* x, uint32_t* bins, int64_t blocks) {
  static_assert(kBlockThreads == BinSquares::kBins);
  auto* own = shared_memory<uint32_t>();
  const size_t word = size_t{2} * threadIdx.x;
  own[word] = own[word + 1] = 0;
  __syncthreads();
  const int64_t lane = threadIdx.x % kWarpSize;
  for (int64_t block = thread_index() / kWarpSize; block < blocks;
       block += int64_t{gridDim.x} * blockDim.x / kWarpSize) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < BinSquares::kBlock; i += kWarpSize) {
      const float value = x[block * BinSquares::kBlock + i + lane];
      sum = fmaf(value, value, sum);
    }
    const uint32_t bits = __float_as_uint(warp_reduce<Sum>(sum));
    if (lane == 0) add_wide(own + size_t{2} * BinSquares::bin_of(bits), BinSquares::significand_of(bits), 0);
  }
  __syncthreads();
  if ((own[word] | own[word + 1]) != 0) add_wide(bins + word, own[word], own[word + 1]);
}

// Accesses: exempt (it is one block).
__global__ void sum_bins(const uint32_t* bins, int64_t ranks, float* result) {
  auto* values = shared_memory<double>();
  values[threadIdx.x] = SumBins::value_of(bins, ranks, threadIdx.x);
  __syncthreads();
  if (threadIdx.x > 0) return;
  double total = 0;
  for (int bin = 0; bin < BinSquares::kBins; ++bin) total += values[bin];
  *result = static_cast<float>(total);
}

Kernel make_add_in_order(const AddInOrder& /*op*/, const Signature& signature, Context& context) {
  return [parts = signature.inputs[0].shape[0], count = signature.outputs[0].elements(),
          &context](const KernelArgs& args) {
    with_pack_type<float>(count, {args.inputs[0], args.outputs[0]}, [&]<class F>(F) {
      launch(add_in_order<F>, one_thread_each(count / F::kSize), context.stream, args.in<F>(0),
             args.out<F>(0), parts, count / F::kSize);
    });
  };
}

Kernel make_checksum(const Checksum& /*op*/, const Signature& signature, Context& context) {
  return [count = signature.inputs[0].elements(), &context](const KernelArgs& args) {
    with_pack_type<uint16_t>(count, {args.inputs[0]}, [&]<class P>(P) {
      launch(checksum<P>, striding_over(count / P::kSize), context.stream, args.in<P>(0),
             args.out<uint32_t>(0), count / P::kSize);
    });
  };
}

Kernel make_bin_squares(const BinSquares& /*op*/, const Signature& signature, Context& context) {
  return [blocks = signature.inputs[0].elements() / BinSquares::kBlock, &context](const KernelArgs& args) {
    launch(bin_squares, striding_over(blocks * kWarpSize, BinSquares::kBins * sizeof(uint64_t)),
           context.stream, args.in<float>(0), args.out<uint32_t>(0), blocks);
  };
}

Kernel make_sum_bins(const SumBins& /*op*/, const Signature& signature, Context& context) {
  return [ranks = signature.inputs[0].rows() / BinSquares::kBins, &context](const KernelArgs& args) {
    launch(sum_bins, {1, BinSquares::kBins, BinSquares::kBins * sizeof(double)}, context.stream,
           args.in<uint32_t>(0), ranks, args.out<float>(0));
  };
}

}  // namespace

void add_exact_kernels(KernelTable<Context>& table) {
  table.add(make_add_in_order);
  table.add(make_checksum);
  table.add(make_bin_squares);
  table.add(make_sum_bins);
}

}  // namespace lockstep::cuda
