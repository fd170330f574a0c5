#pragma once

#include <lockstep/kernels/cuda/reduce.h>
#include <lockstep/kernels/cuda/tensor_core.h>

// The operands of tensor cores in shared memory, for blocks of four warps. mma.sync leaves sums in registers
// so that four neighbouring lanes, a quad, share every eighth row, and each has two columns of every eight.
namespace lockstep::cuda::tiles {

constexpr int kWarps = 4;
constexpr int kBlock = kWarps * kWarpSize;
constexpr int kQuad = 4;
constexpr int kPanelChunks = 8;
constexpr int kPanelWidth = kPanelChunks * Chunk::kElements;

__device__ inline int thread_in_block() {
  return static_cast<int>(threadIdx.x % kBlock);
}

__device__ inline int lane_in_warp() {
  return thread_in_block() % kWarpSize;
}

/// The row of its warp that is this thread's `i`th, and likewise the column.
__device__ inline int own_row(int i) {
  return 8 * i + lane_in_warp() / kQuad;
}

__device__ inline int own_column(int j) {
  return j / 2 * 8 + lane_in_warp() % kQuad * 2 + j % 2;
}

/// `Rows` rows in shared memory, cut into panels of 128 bytes across. A row's chunks are permuted by its
/// number, so that the same chunk of eight rows covers all the banks.
template <int Rows>
struct Panels {
  __device__ Chunk* at(int panel, int row, int chunk) const {
    return start + ((panel * Rows + row) * kPanelChunks + (chunk ^ (row & 7)));
  }

  /// The block calls `copy(to, panel, row, chunk)` once for each chunk.
  template <class Copy>
  __device__ void for_each_chunk(Copy copy) const {
    const int chunk = thread_in_block() % kPanelChunks;
#pragma unroll 1
    for (int panel = 0; panel < count; ++panel) {
#pragma unroll 1
      for (int rows = 0; rows < Rows; rows += kBlock / kPanelChunks) {
        const int row = rows + thread_in_block() / kPanelChunks;
        copy(at(panel, row, chunk), panel, row, chunk);
      }
    }
  }

  /// Starts to copy the rows from `first` on. The source has `at(row, chunk)`, and zeros unless `has(row,
  /// chunk)`.
  template <class Source>
  __device__ void load(const Source& source, int first) const {
    for_each_chunk([&](Chunk* to, int panel, int row, int chunk) {
      chunk += panel * kPanelChunks;
      copy_async(to, source.at(first + row, chunk), source.has(first + row, chunk));
    });
  }

  /// Those from `row` on, which is a multiple of 8.
  __device__ Panels from(int row) const { return {at(0, row, 0), count}; }

  /// The 16 x 16 elements from this row and chunk on, as an `a` of multiply_add.
  __device__ Chunk a_operand(int panel, int row, int chunk) const {
    return load_matrices<false>(in_square(panel, row, chunk, lane_in_warp() % 16, lane_in_warp() / 16));
  }

  /// Their transpose as an `a`.
  __device__ Chunk transposed_a_operand(int panel, int row, int chunk) const {
    const int lane = lane_in_warp();
    return load_matrices<true>(in_square(panel, row, chunk, lane / 16 * 8 + lane % 8, lane / 8 % 2));
  }

  /// The same elements as two `b`s.
  __device__ Chunk b_operands(int panel, int row, int chunk) const {
    const int lane = lane_in_warp();
    return load_matrices<false>(in_square(panel, row, chunk, lane / 16 * 8 + lane % 8, lane / 8 % 2));
  }

  /// Their transpose as two `b`s.
  __device__ Chunk transposed_b_operands(int panel, int row, int chunk) const {
    return load_matrices<true>(in_square(panel, row, chunk, lane_in_warp() % 16, lane_in_warp() / 16));
  }

  /// at(panel, row + down, chunk + across), in a form that leaves `row` to the instruction's offset.
  __device__ const Chunk* in_square(int panel, int row, int chunk, int down, int across) const {
    const int own = down * kPanelChunks + (across ^ (down & 7));
    return start + (panel * Rows * kPanelChunks + (own ^ chunk) + row * kPanelChunks);
  }

  Chunk* start;
  int count;
};

/// c += a · bᵀ on the `n`th sixteen columns of a warp's sums, with an `a` for every sixteen of its rows.
template <class T, int OwnRows, int OwnColumns>
__device__ void add_products(float (&c)[OwnRows][OwnColumns], int n, const Chunk (&a)[OwnRows / 2],
                             const Chunk& b) {
#pragma unroll
  for (int i = 0; i < OwnRows; i += 2) {
    const int j = 4 * n;
    multiply_add<T>(&c[i][j], &c[i + 1][j], a[i / 2], b.pairs[0], b.pairs[1]);
    multiply_add<T>(&c[i][j + 2], &c[i + 1][j + 2], a[i / 2], b.pairs[2], b.pairs[3]);
  }
}

/// sums += a·b over the 64 terms that the panels hold, from `row` and `column` of the result on. An operand
/// is `Across` if its rows in memory are the terms, and otherwise the terms run along its one panel.
template <class T, bool AAcross, bool BAcross, int OwnRows, int OwnColumns, class A, class B>
__device__ void multiply_panels(float (&sums)[OwnRows][OwnColumns], const A& a, int row, const B& b,
                                int column) {
  // Wholly unrolled, the addresses of two such operands leave the sums too few registers.
#pragma unroll(AAcross ? 2 : 4)
  for (int k = 0; k < kPanelWidth; k += 16) {
    Chunk left[OwnRows / 2];
#pragma unroll
    for (int i = 0; i < OwnRows / 2; ++i) {
      const int m = row + 16 * i;
      left[i] = AAcross ? a.transposed_a_operand(m / kPanelWidth, k, m % kPanelWidth / Chunk::kElements)
                        : a.a_operand(0, m, k / Chunk::kElements);
    }
#pragma unroll
    for (int j = 0; j < OwnColumns / 4; ++j) {
      const int n = column + 16 * j;
      add_products<T>(sums, j, left,
                      BAcross
                          ? b.transposed_b_operands(n / kPanelWidth, k, n % kPanelWidth / Chunk::kElements)
                          : b.b_operands(0, n, k / Chunk::kElements));
    }
  }
}

}  // namespace lockstep::cuda::tiles
