#pragma once

#include <lockstep/kernels/cuda/any_array.h>
#include <lockstep/kernels/cuda/panels.h>

// A block's product in FP32 arithmetic, for operands that tensor cores do not take.
namespace lockstep::cuda::tiles {

/// A matrix of a product, by its rows for the left one and by its columns for the right one.
struct PlainOperand {
  AnyInput data;
  int lines;
  int step;        ///< Between rows in memory.
  bool is_across;  ///< Those rows are the terms of the sum.
};

struct PlainTile {
  static constexpr int kSide = 64;
  static constexpr int kDepth = 16;
  static constexpr int kOwnRows = 8, kOwnColumns = 4;
  static constexpr int kThreadsAcross = kSide / kOwnColumns;

  struct Memory {
    float terms[2][kDepth][kSide + 4];
  };

  /// Calls `put(row, column, sum)` for the tile of a·b that starts at this row and column.
  template <class Put>
  __device__ static void multiply(const PlainOperand& a, const PlainOperand& b, int terms, int row,
                                  int column, Put put) {
    auto& shared = *shared_memory<Memory>();
    const int down = thread_in_block() / kThreadsAcross * kOwnRows;
    const int across = thread_in_block() % kThreadsAcross * kOwnColumns;
    float sums[kOwnRows][kOwnColumns] = {};
    for (int term = 0; term < terms; term += kDepth) {
      stage(shared.terms[0], a, row, term, terms);
      stage(shared.terms[1], b, column, term, terms);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kDepth; ++k) {
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
          for (int j = 0; j < kOwnColumns; ++j)
            sums[i][j] += shared.terms[0][k][down + i] * shared.terms[1][k][across + j];
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnColumns; ++j) {
        if (row + down + i < a.lines && column + across + j < b.lines)
          put(row + down + i, column + across + j, sums[i][j]);
      }
    }
  }

 private:
  __device__ static void stage(float (&to)[kDepth][kSide + 4], const PlainOperand& from, int first_line,
                               int first_term, int terms) {
#pragma unroll 2
    for (int at = thread_in_block(); at < kDepth * kSide; at += kBlock) {
      const int line = from.is_across ? at % kSide : at / kDepth;
      const int term = from.is_across ? at / kSide : at % kDepth;
      const int64_t i = first_line + line;
      const int64_t k = first_term + term;
      to[term][line] =
          i < from.lines && k < terms ? from.data[from.is_across ? k * from.step + i : i * from.step + k] : 0;
    }
  }
};

}  // namespace lockstep::cuda::tiles
