#pragma once

#include <lockstep/kernels/cuda/grid.h>

namespace lockstep::cuda {

/// A thread's share of a matrix [rows, width] in packs whose columns are summed. A block takes a strip of
/// columns. Its threads lie kPacks across and kRows down, and the grid's y goes on further down.
template <class P>
struct ColumnStrip {
  // A strip one cache line wide leaves many threads to share its rows, and many blocks to share the columns.
  static constexpr int kPacks = 8;
  static constexpr int kRows = kBlockThreads / kPacks;

  static Grid grid(int64_t width, int64_t parts) {
    return {{narrow<unsigned>(ceil_div(width, kPacks)), narrow<unsigned>(parts)},
            {kPacks, kRows},
            kBlockThreads * sizeof(Floats<P>)};
  }

  __device__ ColumnStrip(int64_t rows, int64_t width)
      : width(width),
        strip(int64_t{blockIdx.x} * kPacks),
        begin((int64_t{blockIdx.y} * kRows + threadIdx.y) * width + strip + threadIdx.x),
        end(strip + threadIdx.x < width ? rows * width : 0),
        stride(width * gridDim.y * kRows) {}

  /// Adds up the block's sums into its row of sums [gridDim.y, width], in elements. All threads must call it.
  __device__ void put(Floats<P> mine, float* sums, bool accumulates) const {
    const unsigned thread = threadIdx.y * kPacks + threadIdx.x;
    auto* of_thread = shared_memory<Floats<P>>();  // [kRows, kPacks]
    of_thread[thread] = mine;
    __syncthreads();

    // From here a thread takes one element of the strip.
    const unsigned pack = thread / P::kSize;
    const auto element = static_cast<int>(thread % P::kSize);
    if (pack >= kPacks || strip + pack >= width) return;
    float total = 0;
    for (int row = 0; row < kRows; ++row) total += of_thread[row * kPacks + pack][element];
    float& sum = sums[(blockIdx.y * width + strip) * P::kSize + thread];
    sum = accumulates ? sum + total : total;
  }

  int64_t width, strip;
  int64_t begin, end, stride;  ///< Of this thread's packs.
};

}  // namespace lockstep::cuda
