#pragma once

#include <lockstep/kernels/cuda/attention/rows.h>
#include <lockstep/kernels/cuda/reduce.h>

// The steps that the tiled attention kernels are made of.
//
// A block owns one tile of tokens, its rows, and walks over the tiles that they attend to or that attend to
// them, its columns. A tile is FP32 in shared memory whatever the tensor's type, so only the width of a head
// is a template parameter. The threads form 16 teams of 8 lanes, and a team holds whole rows in registers.
namespace lockstep::cuda::tiled {

constexpr int kTeams = 16;
constexpr int kLanes = 8;
constexpr int kThreads = kTeams * kLanes;

using Quad = Pack<float, 4>;

__device__ inline int team() {
  return static_cast<int>(threadIdx.x) / kLanes;
}

__device__ inline int lane() {
  return static_cast<int>(threadIdx.x) % kLanes;
}

/// The row of a tile that is this thread's `i`th, and likewise the column.
__device__ inline int row(int i) {
  return i * kTeams + team();
}

__device__ inline int column(int j) {
  return j * kLanes + lane();
}

/// One head of one sample in global memory: a [length, width] matrix whose rows are `stride` elements apart.
struct Head {
  void* start;
  DType dtype;
  int length, width, stride;
};

/// Where one row's heads are.
struct Sample : Sequence {
  __device__ Head query(const void* qkv, int head) const { return packed(qkv, head); }
  __device__ Head key(const void* qkv, int kv_head) const { return packed(qkv, layout().heads + kv_head); }
  __device__ Head value(const void* qkv, int kv_head) const { return key(qkv, layout().kv_heads + kv_head); }
  __device__ Head output(const void* out, int head) const { return one_of(layout().heads, out, head); }

  __device__ const HeadLayout& layout() const { return problem.options.layout; }

  __device__ Head packed(const void* qkv, int head) const {
    return one_of(layout().heads + 2 * layout().kv_heads, qkv, head);
  }

  __device__ Head one_of(int heads, const void* tensor, int head) const {
    const int width = layout().head_dim;
    const int64_t offset = (first_token * heads + head) * width;
    return {static_cast<char*>(const_cast<void*>(tensor)) + offset * size_of(problem.dtype), problem.dtype,
            length, width, heads * width};
  }
};

/// For heads of up to `Width` elements. Wider heads get fewer tokens, so that four tiles fit in 99 KiB.
template <int Width>
struct Tiling {
  static constexpr int kTokens = 4096 / Width;
  static constexpr int kQuads = Width / 4;

  // What each thread holds.
  static constexpr int kRows = kTokens / kTeams;
  static constexpr int kColumns = kTokens / kLanes;
  static constexpr int kRowQuads = kQuads / kLanes;
  using Scores = float[kRows][kColumns];
  using Rows = Quad[kRows][kRowQuads];

  // In shared memory. The padding puts neighbouring rows in different banks.
  using Tile = Quad[kTokens][kQuads + 1];
  using Weights = Quad[kTokens][kTokens / 4 + 2];
  using Kept = uint8_t[kTokens][kTokens / DropoutSite::kGroup];  ///< A bit for each query and key.

  /// Copies the tokens from `first` on, with zeros beyond the head's length and width. Inlined, this
  /// and `write` would double the compile time and crowd the sums out of the registers.
  [[gnu::noinline]] __device__ static void load(Tile& tile, Head head, int first) {
    branch_on_type(head.dtype, [&]<class T>(T) { load_as<T>(tile, head, first); });
  }

  /// Writes `rows` to the tokens from `first` on, by way of a tile that no other team is reading.
  __device__ static void store(Head head, int first, const Rows& rows, Tile& staging) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kRowQuads; ++j) staging[row(i)][column(j)] = rows[i][j];
    }
    __syncthreads();
    write(head, first, staging);
  }

  /// scores = rows · columnsᵀ.
  __device__ static void multiply(Scores& scores, const Tile& rows, const Tile& columns, int head_dim) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) scores[i][j] = 0;
    }
#pragma unroll 2
    for (int quad = 0; quad * 4 < head_dim; ++quad) {
      Quad left[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) left[i] = rows[row(i)][quad];
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        const Quad right = columns[column(j)][quad];
#pragma unroll
        for (int i = 0; i < kRows; ++i) scores[i][j] = add_dot(scores[i][j], left[i], right);
      }
    }
  }

  /// sums += scores · columns. A team's lanes trade their scores through its own rows of `weights`.
  __device__ static void accumulate(Rows& sums, const Scores& scores, const Tile& columns, Weights& weights) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) weights[row(i)][column(j) / 4][column(j) % 4] = scores[i][j];
    }
    __syncwarp();
#pragma unroll 2
    for (int quad = 0; quad < kTokens / 4; ++quad) {
      Quad left[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) left[i] = weights[row(i)][quad];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int j = 0; j < kRowQuads; ++j) {
          const Quad right = columns[quad * 4 + k][column(j)];
#pragma unroll
          for (int i = 0; i < kRows; ++i) add_scaled(sums[i][j], left[i][k], right);
        }
      }
    }
    __syncwarp();  // before the next call overwrites what a slower lane has yet to read
  }

  __device__ static void scale_row(Rows& rows, int i, float factor) {
#pragma unroll
    for (int j = 0; j < kRowQuads; ++j) {
#pragma unroll
      for (int k = 0; k < 4; ++k) rows[i][j][k] *= factor;
    }
  }

  /// The dot product of two tiles' rows. The whole team gets it.
  __device__ static float row_dot(const Tile& left, const Tile& right, int i) {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < kRowQuads; ++j) sum = add_dot(sum, left[row(i)][column(j)], right[row(i)][column(j)]);
    return warp_reduce<Sum, kLanes>(sum);
  }

  /// Draws the dropout mask of a tile of queries on a tile of keys. Without dropout, all are kept.
  __device__ static void draw(Kept& kept, const Sample& sample, const DropoutCounters* counters, int head,
                              int first_query, int first_key) {
    constexpr int kGroups = kTokens / DropoutSite::kGroup;
    for (int index = static_cast<int>(threadIdx.x); index < kTokens * kGroups; index += kThreads) {
      const int query = first_query + index / kGroups;
      const int key = first_key + index % kGroups * DropoutSite::kGroup;
      kept[index / kGroups][index % kGroups] =
          counters != nullptr ? sample.kept(*counters, head, query, key) : 0xFF;
    }
  }

  __device__ static bool keeps(const Kept& kept, int query, int key) {
    return (kept[query][key / DropoutSite::kGroup] >> (key % DropoutSite::kGroup) & 1) != 0;
  }

 private:
  __device__ static float add_dot(float sum, const Quad& left, const Quad& right) {
#pragma unroll
    for (int k = 0; k < 4; ++k) sum += left[k] * right[k];
    return sum;
  }

  __device__ static void add_scaled(Quad& sum, float factor, const Quad& values) {
#pragma unroll
    for (int k = 0; k < 4; ++k) sum[k] += factor * values[k];
  }

  template <class T>
  __device__ static void load_as(Tile& tile, Head head, int first) {
    using P = Pack<T, 4>;
    const T* from = static_cast<const T*>(head.start) + int64_t{first} * head.stride;
    const int tokens = head.length - first;
    const int thread = static_cast<int>(threadIdx.x);
    if (head.width % 4 != 0 || reinterpret_cast<uintptr_t>(from) % sizeof(P) != 0) {
#pragma unroll 2
      for (int index = thread; index < kTokens * Width; index += kThreads) {
        const int token = index / Width;
        const int at = index % Width;
        tile[token][at / 4][at % 4] =
            token < tokens && at < head.width ? to_float(from[int64_t{token} * head.stride + at]) : 0;
      }
      return;
    }

    // All the loads are issued before the first is waited for.
    constexpr int kTokensAtOnce = kThreads / kQuads;
    const int quad = thread % kQuads;
    P packs[kTokens / kTokensAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kTokens / kTokensAtOnce; ++i) {
      const int token = i * kTokensAtOnce + thread / kQuads;
      if (token < tokens && quad * 4 < head.width) {
        packs[i] = reinterpret_cast<const P*>(from + int64_t{token} * head.stride)[quad];
      }
    }
#pragma unroll
    for (int i = 0; i < kTokens / kTokensAtOnce; ++i) {
      tile[i * kTokensAtOnce + thread / kQuads][quad] = to_floats(packs[i]);
    }
  }

  [[gnu::noinline]] __device__ static void write(Head head, int first, const Tile& tile) {
    branch_on_type(head.dtype, [&]<class T>(T) { write_as<T>(head, first, tile); });
  }

  template <class T>
  __device__ static void write_as(Head head, int first, const Tile& tile) {
    T* to = static_cast<T*>(head.start) + int64_t{first} * head.stride;
#pragma unroll 2
    for (int index = static_cast<int>(threadIdx.x); index < kTokens * Width; index += kThreads) {
      const int token = index / Width;
      const int at = index % Width;
      if (first + token < head.length && at < head.width) {
        to[int64_t{token} * head.stride + at] = from_float<T>(tile[token][at / 4][at % 4]);
      }
    }
  }
};

}  // namespace lockstep::cuda::tiled
