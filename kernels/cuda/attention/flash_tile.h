#pragma once

#include <cmath>

#include <lockstep/kernels/cuda/attention/rows.h>
#include <lockstep/kernels/cuda/panels.h>

// The steps that the flash attention kernels are made of.
//
// A block holds one tile of tokens, its rows, and walks over the tiles that they attend to or that attend to
// them, its columns. Each of its warps has rows of its own, so warps share nothing but the columns. Scores
// and sums stay in registers.
namespace lockstep::cuda::flash {

using namespace tiles;

constexpr int kMostSharedBytes = 99 << 10;  // on sm_86, sm_89 and sm_120

/// One head of a sequence in global memory. Tokens outside [begin, end) read as zeros and are not written.
struct HeadChunks {
  /// Head `head` of a tensor that has `heads` for each token.
  __device__ static HeadChunks of(const Sequence& sequence, const void* tensor, int heads, int head) {
    const int width = sequence.problem.options.layout.head_dim / Chunk::kElements;
    return {static_cast<Chunk*>(const_cast<void*>(tensor)) + (sequence.first_token * heads + head) * width,
            heads * width, width, 0, sequence.length};
  }

  __device__ bool has(int token, int chunk) const { return begin <= token && token < end && chunk < width; }
  __device__ Chunk* at(int token, int chunk) const { return start + int64_t{token} * stride + chunk; }

  Chunk* start;
  int stride, width;
  int begin, end;
};

/// The sizes of a kernel's work. A block sums `Width` elements of each row. A wider head is cut into slices
/// along y, of which each works out all the scores.
template <class T, int Width, int WarpRows, int Columns>
struct Shape {
  using Element = T;
  static constexpr int kWarpRows = WarpRows;
  static constexpr int kRows = kWarps * WarpRows;
  static constexpr int kColumns = Columns;
  static constexpr int kSlicePanels = Width / kPanelWidth;

  // What each thread holds.
  static constexpr int kOwnRows = WarpRows / 8;
  static constexpr int kOwnColumns = Columns / kQuad;
  using PerRow = float[kOwnRows];
  using Scores = float[kOwnRows][kOwnColumns];
  using Sums = float[kOwnRows][Width / kQuad];

  __host__ __device__ static constexpr int panels(int head_dim) {
    return Width == kPanelWidth ? 1 : (head_dim + kPanelWidth - 1) / kPanelWidth;
  }

  static unsigned slices(int head_dim) { return ceil_div(panels(head_dim), kSlicePanels); }

  __device__ static int first_panel() {
    return Width == kPanelWidth ? 0 : static_cast<int>(blockIdx.y) * kSlicePanels;
  }

  /// The first of this warp's rows. The shuffle tells the compiler that all lanes have the same.
  __device__ static int warp_row() {
    return __shfl_sync(kAllLanes, thread_in_block() / kWarpSize * WarpRows, 0);
  }

  /// scores = rows · columnsᵀ, for the first of `rows`. If `Transposed`, each panel of `columns` is stored
  /// transposed.
  template <bool Transposed = false>
  __device__ static void multiply(Scores& scores, const Panels<kRows>& rows, const Panels<Columns>& columns) {
    static_assert(!Transposed || Columns == kPanelWidth);
    for_each(scores, [](float& score, int, int) { score = 0; });
#pragma unroll 1
    for (int panel = 0; panel < rows.count; ++panel) {
#pragma unroll
      for (int k = 0; k < kPanelWidth / 16; ++k) {
        Chunk a[WarpRows / 16];
#pragma unroll
        for (int m = 0; m < WarpRows / 16; ++m) a[m] = rows.a_operand(panel, 16 * m, 2 * k);
#pragma unroll
        for (int n = 0; n < Columns / 16; ++n) {
          add_products<T>(scores, n, a,
                          Transposed ? columns.transposed_b_operands(panel, 16 * k, 2 * n)
                                     : columns.b_operands(panel, 16 * n, 2 * k));
        }
      }
    }
  }

  /// sums += weights · columns, for this block's slice. The weights are rounded to T.
  __device__ static void accumulate(Sums& sums, const Scores& weights, const Panels<Columns>& columns) {
    Chunk a[Columns / 16][WarpRows / 16];
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnColumns; j += 2) {
        a[j / 4][i / 2].pairs[j % 4 + i % 2] = rounded_pair(weights[i][j], weights[i][j + 1]);
      }
    }
#pragma unroll
    for (int panel = 0; panel < kSlicePanels; ++panel) {
      if (panel > 0 && first_panel() + panel >= columns.count) break;
#pragma unroll
      for (int k = 0; k < Columns / 16; ++k) {
#pragma unroll
        for (int n = 0; n < kPanelWidth / 16; ++n) {
          add_products<T>(sums, panel * kPanelWidth / 16 + n, a[k],
                          columns.transposed_b_operands(first_panel() + panel, 16 * k, 2 * n));
        }
      }
    }
  }

  /// Writes this block's slice of the warp's tokens from `first` on, in whole chunks. They pass through the
  /// first rows of `staging`.
  __device__ static void store(const HeadChunks& head, int first, const Sums& sums,
                               const Panels<kRows>& staging) {
    const int lane = lane_in_warp();
#pragma unroll
    for (int panel = 0; panel < kSlicePanels; ++panel) {
      __syncwarp();  // before overwriting what a slower lane has yet to read
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
        for (int chunk = 0; chunk < kPanelChunks; ++chunk) {
          const float* pair = &sums[i][2 * (panel * kPanelChunks + chunk)];
          in_shared(staging.at(0, own_row(i), chunk)->pairs[lane % kQuad]) = rounded_pair(pair[0], pair[1]);
        }
      }
      __syncwarp();
      const int chunk = (first_panel() + panel) * kPanelChunks + lane % kPanelChunks;
#pragma unroll 1
      for (int rows = 0; rows < WarpRows; rows += kWarpSize / kPanelChunks) {
        const int row = rows + lane / kPanelChunks;
        const Chunk values = in_shared(*staging.at(0, row, lane % kPanelChunks));
        if (head.has(first + row, chunk)) *head.at(first + row, chunk) = values;
      }
    }
  }

  __device__ static void scale(Sums& sums, float factor) {
    for_each(sums, [factor](float& sum, int, int) { sum *= factor; });
  }

  /// Calls `visit(value, i, j)` for each of this thread's scores or sums.
  template <int Count, class Visit>
  __device__ static void for_each(float (&values)[kOwnRows][Count], Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < Count; ++j) visit(values[i][j], i, j);
    }
  }

 private:
  __device__ static uint32_t rounded_pair(float low, float high) {
    return from_floats<Pack<T, 2>>({{low, high}}).words[0];
  }
};

/// A block's shared memory: `Held` operands for its rows, and in each stage two for the columns and `Numbers`
/// floats for each of them. With two stages, the next columns arrive while these are worked on.
template <class S, int Held, int Numbers = 0>
struct Stages {
  __host__ __device__ constexpr explicit Stages(int head_dim) : panels(S::panels(head_dim)) {}

  __host__ __device__ constexpr int count() const { return bytes_with(2) <= kMostSharedBytes ? 2 : 1; }
  __host__ __device__ constexpr int bytes() const { return bytes_with(count()); }

  __device__ Panels<S::kRows> rows(int operand) const {
    return {shared_memory<Chunk>() + operand * chunks_of(S::kRows), panels};
  }

  __device__ Panels<S::kColumns> columns(int stage, int operand) const {
    return {rows(Held).start + stage * stage_chunks() + operand * chunks_of(S::kColumns), panels};
  }

  __device__ float* numbers(int stage) const { return reinterpret_cast<float*>(columns(stage, 2).start); }

  /// Calls `load(step, stage)` to start each step's copies, and `compute(step, stage)` once they and all
  /// earlier ones have arrived.
  template <class Load, class Compute>
  __device__ void walk(int steps, Load load, Compute compute) const {
    const int ahead = count() - 1;
#pragma unroll 1
    for (int step = -ahead; step < steps; ++step) {
      if (step >= 0) {
        wait_for_copies();
        __syncthreads();  // also frees the stage that the last step read
      }
      if (step + ahead < steps) load(step + ahead, (step + ahead) & ahead);
      if (ahead == 0) {
        wait_for_copies();
        __syncthreads();
      }
      if (step >= 0) compute(step, step & ahead);
    }
  }

  int panels;

 private:
  __host__ __device__ constexpr int chunks_of(int tokens) const { return panels * tokens * kPanelChunks; }

  __host__ __device__ constexpr int stage_chunks() const {
    return 2 * chunks_of(S::kColumns) + Numbers * S::kColumns * int{sizeof(float)} / int{sizeof(Chunk)};
  }

  __host__ __device__ constexpr int bytes_with(int stages) const {
    return (Held * chunks_of(S::kRows) + stages * stage_chunks()) * int{sizeof(Chunk)};
  }
};

/// Dropout's verdicts on a thread's scores: one word for every eight of its columns, with a byte for each
/// row.
template <class S>
struct Kept {
  __device__ bool operator()(int i, int j) const { return (words[j / 8] >> (8 * i + j % 8) & 1) != 0; }

  uint32_t words[S::kOwnColumns / 8];
};

/// The scores of one warp in one step. `Rows` says what its rows are, and its columns are the other.
template <class S, TileOf Rows>
class Patch {
 public:
  __device__ Patch(const Sequence& sequence, int first_row, int first_column)
      : sequence_(sequence),
        first_query_(kRowsAreQueries ? first_row : first_column),
        first_key_(kRowsAreQueries ? first_column : first_row) {}

  __device__ bool is_hidden() const {
    return first_query_ >= sequence_.length || first_key_ > sequence_.last_key(first_query_ + kQueries - 1) ||
           first_key_ + kKeys <= sequence_.first_key(first_query_);
  }

  /// Only patches on the mask's edges pay for this.
  __device__ void mask(typename S::Scores& scores) const {
    if (first_key_ >= sequence_.first_key(first_query_ + kQueries - 1) &&
        first_key_ + kKeys - 1 <= sequence_.last_key(first_query_)) {
      return;
    }
    // Keys count from this thread's first, which makes them constants.
    const auto own_key = [](int k) { return kRowsAreQueries ? own_column(k) : own_row(k); };
    const int origin = first_key_ + own_key(0);
#pragma unroll
    for (int q = 0; q < (kRowsAreQueries ? S::kOwnRows : S::kOwnColumns); ++q) {
      const int query = first_query_ + (kRowsAreQueries ? own_row(q) : own_column(q));
      const int first = sequence_.first_key(query) - origin;
      const int last = sequence_.last_key(query) - origin;
#pragma unroll
      for (int k = 0; k < (kRowsAreQueries ? S::kOwnColumns : S::kOwnRows); ++k) {
        const int key = own_key(k) - own_key(0);
        if (key < first || key > last) (kRowsAreQueries ? scores[q][k] : scores[k][q]) = -INFINITY;
      }
    }
  }

  /// A draw decides eight keys of a query, which several lanes hold. So each is made by one lane, and passed
  /// round.
  __device__ Kept<S> draw(const DropoutCounters& counters, int head) const {
    const int lane = lane_in_warp();
    Kept<S> kept{};
#pragma unroll
    for (int columns = 0; columns < S::kColumns; columns += kWarpSize) {
      uint32_t drawn = 0;
#pragma unroll 1
      for (int i = 0; i < S::kOwnRows; ++i) {
        const int query = kRowsAreQueries ? own_row(i) : columns + lane;
        const int key = kRowsAreQueries ? columns + 8 * (lane % kQuad) : 8 * i;
        drawn |= sequence_.kept(counters, head, first_query_ + query, first_key_ + key) << 8 * i;
      }
      constexpr uint32_t kEachRow = 0x01010101;
      const auto of_lane = [&](int source) { return __shfl_sync(kAllLanes, drawn, source); };
      uint32_t& word = kept.words[columns / kWarpSize];
      if constexpr (kRowsAreQueries) {
#pragma unroll
        for (int j = 0; j < 8; j += 2)
          word |= (of_lane(lane / kQuad * kQuad + j / 2) >> own_column(0) & 3 * kEachRow) << j;
      } else {
#pragma unroll
        for (int j = 0; j < 8; ++j) word |= (of_lane(own_column(j)) >> own_row(0) & kEachRow) << j;
      }
    }
    return kept;
  }

 private:
  static_assert(DropoutSite::kGroup == 8);
  static constexpr bool kRowsAreQueries = Rows == TileOf::queries;
  static constexpr int kQueries = kRowsAreQueries ? S::kWarpRows : S::kColumns;
  static constexpr int kKeys = kRowsAreQueries ? S::kColumns : S::kWarpRows;

  const Sequence& sequence_;
  int first_query_, first_key_;
};

}  // namespace lockstep::cuda::flash
