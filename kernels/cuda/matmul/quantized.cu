#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

// A thread decodes a slice: a run of four weights from the first half of a block, and the run at the same
// place in the second half, which in q4_0 shares its bytes. Blocks are aligned to two bytes only.
namespace lockstep::cuda {
namespace {

constexpr int kRunWeights = 4;
constexpr int kRunGap = kBlockWeights / 2;
constexpr int kBlockSlices = kRunGap / kRunWeights;

using WeightRun = Pack<float, kRunWeights>;

struct WeightSlice {
  WeightRun runs[2];
};

/// The index of the slice's first weight.
__device__ int64_t start_of_slice(int64_t slice) {
  return slice / kBlockSlices * kBlockWeights + slice % kBlockSlices * kRunWeights;
}

__device__ WeightSlice decode_slice(Quantization format, const uint16_t* blocks, int64_t slice) {
  const uint16_t* block = blocks + slice / kBlockSlices * (block_bytes(format) / 2);
  const float scale = to_float(__half(__half_raw{block[0]}));
  const uint16_t* levels = block + 1 + slice % kBlockSlices * (kRunWeights / 2);
  const auto four_bytes = [](const uint16_t* from) { return from[0] | uint32_t{from[1]} << 16; };

  // Both formats become a byte for each level, offset to be positive.
  const bool is_q8 = format == Quantization::q8_0;
  const uint32_t first = four_bytes(levels);
  const uint32_t bytes[2] = {is_q8 ? first ^ 0x80808080 : first & 0x0F0F0F0F,
                             is_q8 ? four_bytes(levels + kRunGap / 2) ^ 0x80808080 : first >> 4 & 0x0F0F0F0F};
  // The last place of 2^23 is worth 1. This spares a conversion, which has a fraction of an add's throughput.
  const float offset = 0x1p23F + (is_q8 ? 128.0F : 8.0F);
  WeightSlice weights;
#pragma unroll
  for (int run = 0; run < 2; ++run) {
#pragma unroll
    for (int i = 0; i < kRunWeights; ++i) {
      weights.runs[run][i] = scale * (__uint_as_float(0x4B000000 | (bytes[run] >> 8 * i & 0xFF)) - offset);
    }
  }
  return weights;
}

/// Packs that divide a run.
template <class P>
using RunPack = Pack<typename P::Element, std::min(P::kSize, kRunWeights)>;

/// How many neighbouring slices it takes to fill packs.
template <class P>
constexpr int kSlicesInPack = std::max(P::kSize / kRunWeights, 1);

// blocks, and ids or null -> matrix, in packs.
// Accesses: reads 0, writes 1, narrow 14 (ids, and blocks of 18 and 34 bytes, which are aligned to two).
template <class P>
__global__ void dequantize_slices(QuantizedMatrix held, const uint16_t* blocks, const int32_t* ids, P* matrix,
                                  int64_t slices) {
  const int64_t slice = thread_index() * kSlicesInPack<P>;
  if (slice >= slices) return;
  const int64_t in_row = held.columns / kBlockWeights * kBlockSlices;
  const int64_t source = ids == nullptr ? slice : ids[slice / in_row] * in_row + slice % in_row;
  WeightSlice weights[kSlicesInPack<P>] = {};
  if (source >= 0 && source < held.rows * in_row) {
#pragma unroll
    for (int i = 0; i < kSlicesInPack<P>; ++i) weights[i] = decode_slice(held.format, blocks, source + i);
  }
#pragma unroll
  for (int run = 0; run < 2; ++run) {
#pragma unroll
    for (int first = 0; first < kRunWeights; first += P::kSize) {
      Floats<P> values;
#pragma unroll
      for (int i = 0; i < P::kSize; ++i)
        values[i] = weights[i / kRunWeights].runs[run][first + i % kRunWeights];
      matrix[(start_of_slice(slice) + (run * kRunGap + first)) / P::kSize] = from_floats<P>(values);
    }
  }
}

constexpr int kProductWarps = 4;
constexpr int kProductRows = 4;  // of the matrix, which share each load of x

/// Where a product's sums go.
template <class T>
struct ProductResult {
  template <class Element>
  __device__ void write_as(int64_t index, int64_t column, float sum) const {
    if (bias != nullptr) sum += to_float(static_cast<const Element*>(bias)[column]);
    static_cast<Element*>(elements)[index] = from_float<Element>(sum);
  }

  __device__ void write(int64_t index, int64_t column, float sum) const {
    is_f32 ? write_as<float>(index, column, sum) : write_as<T>(index, column, sum);
  }

  void* elements;
  const void* bias;
  bool is_f32;
};

/// Adds the products of one row of x, from a slice's start, with that slice of each of the matrix's rows.
template <class P>
__device__ void multiply_slices(const P* x, const WeightSlice (&weights)[kProductRows],
                                float (&sums)[kProductRows]) {
#pragma unroll
  for (int at = 0; at < 2 * kRunWeights; at += P::kSize) {
    const int run = at / kRunWeights;
    const int first = at % kRunWeights;
    const Floats<P> values = to_floats(x[(run * kRunGap + first) / P::kSize]);
#pragma unroll
    for (int row = 0; row < kProductRows; ++row) {
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sums[row] += values[i] * weights[row].runs[run][first + i];
    }
  }
}

// x [x_rows, columns] in packs, blocks -> result [x_rows, rows], where x_rows <= MostRows. A block of threads
// takes kProductRows rows of the matrix, and its threads share out their slices.
// Accesses: exempt (generation only: blocks of 18 and 34 bytes are aligned to two).
template <class P, int MostRows>
__global__ void quantized_product(const P* x, int x_rows, QuantizedMatrix matrix, const uint16_t* blocks,
                                  ProductResult<typename P::Element> result) {
  const int64_t first_row = int64_t{blockIdx.x} * kProductRows;
  const int64_t slices = matrix.columns / kBlockWeights * kBlockSlices;
  float sums[MostRows][kProductRows] = {};
  for (int64_t slice = threadIdx.x; slice < slices; slice += blockDim.x) {
    WeightSlice weights[kProductRows];
#pragma unroll
    for (int row = 0; row < kProductRows; ++row) {  // the last row stands in for any after it
      weights[row] =
          decode_slice(matrix.format, blocks, min(first_row + row, matrix.rows - 1) * slices + slice);
    }
#pragma unroll
    for (int x_row = 0; x_row < MostRows; ++x_row) {
      if (x_row >= x_rows) continue;
      multiply_slices(x + (x_row * matrix.columns + start_of_slice(slice)) / P::kSize, weights, sums[x_row]);
    }
  }

  constexpr int kSums = MostRows * kProductRows;
  auto* of_warp = shared_memory<float>();  // [warps, MostRows, kProductRows]
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    if (i / kProductRows >= x_rows) continue;
    const float sum = warp_reduce<Sum>(sums[i / kProductRows][i % kProductRows]);
    if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize * kSums + i] = sum;
  }
  __syncthreads();
  for (int64_t i = threadIdx.x; i < int64_t{x_rows} * kProductRows; i += blockDim.x) {
    const int64_t row = first_row + i % kProductRows;
    if (row >= matrix.rows) continue;
    float total = 0;
    for (int64_t warp = 0; warp < blockDim.x / kWarpSize; ++warp) total += of_warp[warp * kSums + i];
    result.write(i / kProductRows * matrix.rows + row, row, total);
  }
}

Kernel make_dequantize(const Dequantize& op, const Signature& signature, Context& context) {
  const int64_t slices = signature.outputs[0].elements() / kBlockWeights * kBlockSlices;
  return [op, slices, &context](const KernelArgs& args) {
    with_pack_type(op.dtype, kBlockWeights, {args.outputs[0]}, [&]<class P>(P) {
      launch(dequantize_slices<P>, one_thread_each(slices / kSlicesInPack<P>), context.stream, op.matrix,
             args.in<uint16_t>(0), args.inputs.size() == 2 ? args.in<int32_t>(1) : nullptr, args.out<P>(0),
             slices);
    });
  };
}

Kernel make_quantized_product(const QuantizedProduct& op, const Signature& signature, Context& context) {
  const int x_rows = narrow<int>(signature.inputs[0].rows());
  const Grid grid{narrow<unsigned>(ceil_div(op.matrix.rows, kProductRows)),
                  block_threads(op.matrix.columns / kBlockWeights * kBlockSlices, kProductWarps * kWarpSize),
                  sizeof(float) * kProductWarps * kMostQuantizedProductRows * kProductRows};
  return [=, dtype = signature.inputs[0].dtype, &context](const KernelArgs& args) {
    with_pack_type(dtype, kBlockWeights, {args.inputs[0]}, [&]<class Widest>(Widest) {
      using P = RunPack<Widest>;
      // Fewer sums leave registers for more warps. A misaligned x is too rare to be worth a second kernel.
      constexpr int kFewRows = P::kSize > 1 ? 4 : kMostQuantizedProductRows;
      const auto kernel = x_rows <= kFewRows ? quantized_product<P, kFewRows>
                                             : quantized_product<P, kMostQuantizedProductRows>;
      const void* bias = args.inputs.size() == 3 ? args.inputs[2] : nullptr;
      launch(kernel, grid, context.stream, args.in<P>(0), x_rows, op.matrix, args.in<uint16_t>(1),
             {args.outputs[0], bias, op.result == DType::f32});
    });
  };
}

}  // namespace

void add_quantized_kernels(KernelTable<Context>& table) {
  table.add(make_dequantize);
  table.add(make_quantized_product);
}

}  // namespace lockstep::cuda
