#pragma once

#include <lockstep/kernels/cuda/matmul/plain_tile.h>
#include <lockstep/kernels/ops/recurrent/scan_steps.h>

namespace lockstep::cuda::tiles {

/// A block as the Team of scan_steps.h. Its tiles have multiples of 64 rows and columns.
template <bool OnTensorCores>
struct BlockTeam {
  static constexpr int kSide = ScanMemory::kChunk;
  static constexpr size_t kSharedBytes = sizeof(float) * kSide * kSide;
  static_assert(kSharedBytes >= sizeof(PlainTile::Memory) && kSide == PlainTile::kSide &&
                kSide == kPanelWidth);

  __device__ static int index() { return static_cast<int>(blockIdx.x); }

  template <class Visit>
  __device__ static void each(int rows, int columns, Visit visit) {
    const int across = rows == 1 ? kBlock : kWarpSize;
#pragma unroll 1
    for (int j = thread_in_block() % across; j < columns; j += across) {
#pragma unroll 4
      for (int i = thread_in_block() / across; i < rows; i += kWarps) visit(i, j);
    }
    __syncthreads();
  }

  template <class Term, class Put>
  __device__ static void sum_rows(int rows, int columns, Term term, Put put) {
#pragma unroll 1
    for (int first = 0; first < rows; first += kBlock / kQuad) {
      const int i = first + thread_in_block() / kQuad;
      float sum = 0;
#pragma unroll 8
      for (int j = thread_in_block() % kQuad; i < rows && j < columns; j += kQuad) sum += term(i, j);
      sum = warp_reduce<Sum, kQuad>(sum);
      if (i < rows && thread_in_block() % kQuad == 0) put(i, sum);
    }
    __syncthreads();
  }

  template <class Step, class Put>
  __device__ static void fold_columns(int rows, int columns, Step step, Put put) {
#pragma unroll 1
    for (int j = thread_in_block(); j < columns; j += kBlock) {
      float carried = 0;
#pragma unroll 8
      for (int i = 0; i < rows; ++i) carried = step(i, j, carried);
      put(j, carried);
    }
    __syncthreads();
  }

  __device__ static void multiply(ScanTile c, ScanTile a, ScanTile b) { product(c, a, b, false); }
  __device__ static void add_product(ScanTile c, ScanTile a, ScanTile b) { product(c, a, b, true); }

  /// A thread solves for one column, which it holds in registers.
  __device__ static void invert(ScanTile a) {
    auto* lower = shared_memory<float>();
    each(kSide, kSide, [=](int i, int j) { lower[i * kSide + j] = a(i, j); });
    if (const int j = thread_in_block(); j < kSide) {
      float column[kSide];
#pragma unroll
      for (int i = 0; i < kSide; ++i) {
        float sum = i == j ? 1 : 0;
#pragma unroll
        for (int above = 0; above < i; ++above) sum -= lower[i * kSide + above] * column[above];
        a.data[i * kSide + j] = column[i] = sum;
      }
    }
    __syncthreads();
  }

  __device__ static void load(ScanTile to, ScanWindow from) {
    for_own_octets(to, [&](int i, int j) {
      const AnyInput row = AnyInput{from.data, from.dtype} + (from.first + int64_t{i} * from.step + j);
      *reinterpret_cast<Octet*>(&to(i, j)) = row.octet(i < from.rows ? from.columns - j : 0);
    });
  }

  __device__ static void store(ScanWindow to, ScanTile from) {
    for_own_octets(from, [&](int i, int j) {
      const AnyOutput row = AnyOutput{to.data, to.dtype} + (to.first + int64_t{i} * to.step + j);
      row.set_octet(*reinterpret_cast<const Octet*>(&from(i, j)), i < to.rows ? to.columns - j : 0);
    });
  }

 private:
  template <class Visit>
  __device__ static void for_own_octets(const ScanTile& tile, Visit visit) {
#pragma unroll 1
    for (int j = thread_in_block() % kPanelChunks * kOctet; j < tile.columns; j += kSide) {
#pragma unroll 1
      for (int i = thread_in_block() / kPanelChunks; i < kSide; i += kBlock / kPanelChunks) visit(i, j);
    }
    __syncthreads();
  }

  __attribute__((noinline)) __device__ static void product(ScanTile c, ScanTile a, ScanTile b, bool adds) {
#pragma unroll 1
    for (int row = 0; row < c.rows; row += kSide) {
#pragma unroll 1
      for (int column = 0; column < c.columns; column += kSide) {
        if constexpr (OnTensorCores) {
          tile_on_tensor_cores(c, a, b, row, column, adds);
        } else {
          PlainTile::multiply({{a.data, DType::f32}, c.rows, a.step, a.is_transposed},
                              {{b.data, DType::f32}, c.columns, b.step, !b.is_transposed}, a.columns, row,
                              column, [&](int i, int j, float sum) { c(i, j) = adds ? c(i, j) + sum : sum; });
        }
      }
    }
    __syncthreads();
  }

  /// A square of a tile on its way to shared memory, as it is stored.
  struct Square {
    static constexpr int kDown = kBlock / kPanelChunks;

    __device__ Square(const ScanTile& x, int row, int column) {
      const float* first =
          (x.is_transposed ? &x(column, row) : &x(row, column)) +
          (thread_in_block() / kPanelChunks * x.step + thread_in_block() % kPanelChunks * kOctet);
#pragma unroll
      for (int i = 0; i < kSide / kDown; ++i) {
        const int below = i * kDown * x.step;
        octets[i] = *reinterpret_cast<const Octet*>(first + below);
      }
    }

    __device__ void round_into(const Panels<kSide>& panel) const {
      using P = Pack<__nv_bfloat16>;
      auto* first = reinterpret_cast<P*>(
          panel.at(0, thread_in_block() / kPanelChunks, thread_in_block() % kPanelChunks));
#pragma unroll
      for (int i = 0; i < kSide / kDown; ++i) first[ptrdiff_t{i} * kBlock] = from_floats<P>(octets[i]);
    }

    Octet octets[kSide / kDown];
  };

  __device__ static void tile_on_tensor_cores(const ScanTile& c, const ScanTile& a, const ScanTile& b,
                                              int row, int column, bool adds) {
    using T = __nv_bfloat16;
    using Pair = Pack<float, 2>;
    constexpr int kWarpSide = kSide / 2;
    const Panels<kSide> left{shared_memory<Chunk>(), 1}, right{left.at(0, kSide, 0), 1};
    const int warp_row = thread_in_block() / kWarpSize / 2 * kWarpSide;
    const int warp_column = thread_in_block() / kWarpSize % 2 * kWarpSide;
    float sums[kWarpSide / 8][kWarpSide / kQuad];
    const auto for_own_pairs = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kWarpSide / 8; ++i) {
#pragma unroll
        for (int j = 0; j < kWarpSide / kQuad; j += 2)
          visit(
              reinterpret_cast<Pair*>(&c(row + warp_row + own_row(i), column + warp_column + own_column(j))),
              &sums[i][j]);
      }
    };
    for_own_pairs([&](const Pair* stored, float* sum) {
      const Pair pair = adds ? *stored : Pair{};
      sum[0] = pair[0];
      sum[1] = pair[1];
    });
#pragma unroll 1
    for (int term = 0; term < a.columns; term += kSide) {
      const Square of_a(a, row, term), of_b(b, term, column);
      of_a.round_into(left);
      of_b.round_into(right);
      __syncthreads();
      if (a.is_transposed) {
        multiply_panels<T, true, true>(sums, left, warp_row, right, warp_column);
      } else if (b.is_transposed) {
        multiply_panels<T, false, false>(sums, left, warp_row, right, warp_column);
      } else {
        multiply_panels<T, false, true>(sums, left, warp_row, right, warp_column);
      }
      __syncthreads();
    }
    for_own_pairs([](Pair* stored, const float* sum) { *stored = {{sum[0], sum[1]}}; });
  }
};

}  // namespace lockstep::cuda::tiles
