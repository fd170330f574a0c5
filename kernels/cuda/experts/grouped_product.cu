#include <numeric>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/matmul/plain_tile.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>

// Only the device knows how many rows each expert has. So there are as many blocks as can run at once, and
// they take the tiles of all experts' results in turn.
namespace lockstep::cuda::tiles {
namespace {

struct GroupedCall {
  GroupedSizes sizes;
  const int32_t* offsets;
  AnyInput a, b;
  AnyOutput c;
  bool accumulates;
};

/// Calls `visit(product, row, column)` for each of this block's tiles.
template <int Side, class Visit>
__device__ void for_own_tiles(const GroupedCall& call, Visit visit) {
  int tile = static_cast<int>(blockIdx.x);
#pragma unroll 1
  for (int expert = 0; expert < call.sizes.experts; ++expert) {
    const GroupedSizes::Product product = call.sizes.of(call.offsets, expert);
    if (product.k == 0 && call.accumulates) continue;
    const int across = (product.n + Side - 1) / Side;
    const int count = (product.m + Side - 1) / Side * across;
#pragma unroll 1
    for (; tile < count; tile += static_cast<int>(gridDim.x))
      visit(product, tile / across * Side, tile % across * Side);
    tile -= count;
  }
}

// Accesses: exempt (arithmetic bounds it).
__global__ void __launch_bounds__(kBlock) grouped_plain(GroupedCall call) {
  const GroupedSizes& sizes = call.sizes;
  for_own_tiles<PlainTile::kSide>(call, [&](const GroupedSizes::Product& product, int row, int column) {
    const AnyOutput c = call.c + product.c;
    PlainTile::multiply({call.a + product.a, product.m, sizes.a_step(), sizes.transpose == Transpose::a},
                        {call.b + product.b, product.n, sizes.b_step(), sizes.transpose != Transpose::b},
                        product.k, row, column, [&](int64_t i, int j, float sum) {
                          const int64_t at = i * product.n + j;
                          c.set(at, call.accumulates ? c[at] + sum : sum);
                        });
  });
}

constexpr int kTileSide = 128;
constexpr int kWarpSide = kTileSide / 2;
constexpr int kOperandChunks = kTileSide * kPanelChunks;
constexpr int kStageChunks = 2 * kOperandChunks;
constexpr size_t kTileBytes = sizeof(Chunk) * 2 * kStageChunks;
static_assert(kTileBytes == sizeof(float) * kTileSide * kTileSide, "the sums leave through the two stages");

/// One tile's part of an operand, 64 terms at a time. See multiply_panels.
template <bool Across>
class TileOperand {
 public:
  using Stage = Panels<Across ? kPanelWidth : kTileSide>;

  __device__ TileOperand(AnyInput matrix, int step, int first_line, int lines, int terms)
      : step_(step / Chunk::kElements),
        lines_(lines - first_line - (Across ? own_chunk() * Chunk::kElements : own_line())),
        terms_(terms - (Across ? own_line() : own_chunk() * Chunk::kElements)),
        next_(matrix.as<Chunk>() + (int64_t{own_line() + (Across ? 0 : first_line)} * step_ + own_chunk() +
                                    (Across ? first_line / Chunk::kElements : 0))) {}

  __device__ static Stage stage(Chunk* start) { return {start, Across ? 2 : 1}; }

  /// Starts to copy the next terms.
  __device__ void load(Chunk* start) {
    Chunk* to = stage(start).at(0, own_line(), own_chunk());
#pragma unroll
    for (int i = 0; i < kOperandChunks / kBlock; ++i) {
      const int row = i * kRowsAtOnce % (Across ? kPanelWidth : kTileSide);
      const int panel = Across ? i * kRowsAtOnce / kPanelWidth : 0;
      const bool exists = Across ? row < terms_ && panel * kPanelWidth < lines_ : row < lines_ && terms_ > 0;
      copy_async(to + ptrdiff_t{i} * kBlock, next_ + (row * step_ + panel * kPanelChunks), exists);
    }
    next_ += Across ? kPanelWidth * step_ : kPanelChunks;
    terms_ -= kPanelWidth;
  }

 private:
  static constexpr int kRowsAtOnce = kBlock / kPanelChunks;

  __device__ static int own_line() { return thread_in_block() / kPanelChunks; }
  __device__ static int own_chunk() { return thread_in_block() % kPanelChunks; }

  int step_;
  int lines_, terms_;  // that are left, from this thread's first on
  const Chunk* next_;
};

using WarpSums = float[kWarpSide / 8][kWarpSide / kQuad];

/// The sums pass through shared memory, so that each thread has 16 neighbouring bytes of the result.
template <class P>
__device__ void store_tile(const WarpSums& sums, int warp_row, int warp_column, P* c, int rows, int columns,
                           int step, bool accumulates) {
  const auto at = [](int row, int column) {
    return shared_memory<float>() + (row * kTileSide + (column ^ (row % 8 * 8)));
  };
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kWarpSide / 8; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpSide / kQuad; j += 2) {
      *reinterpret_cast<Pack<float, 2>*>(at(warp_row + own_row(i), warp_column + own_column(j))) = {
          {sums[i][j], sums[i][j + 1]}};
    }
  }
  __syncthreads();
  constexpr int kAcross = kTileSide / P::kSize;
  constexpr int kDown = kBlock / kAcross;
  constexpr int kInFlight = 8;
  const int column = thread_in_block() % kAcross * P::kSize;
#pragma unroll 1
  for (int first = thread_in_block() / kAcross; first < kTileSide && column < columns;
       first += kInFlight * kDown) {
    P* const to = c + (int64_t{first} * step + column) / P::kSize;
    const int64_t down = kDown * step / P::kSize;
    P earlier[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (accumulates && first + i * kDown < rows) earlier[i] = to[i * down];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kDown >= rows) break;
      to[i * down] = from_floats<P>(*reinterpret_cast<Floats<P>*>(at(first + i * kDown, column)) +
                                    to_floats(earlier[i]));
    }
  }
  __syncthreads();
}

// Accesses: exempt (arithmetic bounds it).
template <class T, Transpose Which>
__global__ void __launch_bounds__(kBlock, 2) grouped_on_tensor_cores(GroupedCall call) {
  constexpr bool kAAcross = Which == Transpose::a;
  constexpr bool kBAcross = Which != Transpose::b;
  using Result = std::conditional_t<kAAcross, float, T>;
  const int warp = __shfl_sync(kAllLanes, thread_in_block() / kWarpSize, 0);
  const int warp_row = warp / 2 * kWarpSide;
  const int warp_column = warp % 2 * kWarpSide;
  for_own_tiles<kTileSide>(call, [&](const GroupedSizes::Product& product, int row, int column) {
    TileOperand<kAAcross> a(call.a + product.a, call.sizes.a_step(), row, product.m, product.k);
    TileOperand<kBAcross> b(call.b + product.b, call.sizes.b_step(), column, product.n, product.k);
    const auto stage_of = [](int step) {
      const int first = step % 2 * kStageChunks;
      return shared_memory<Chunk>() + first;
    };
    const auto load = [&](int step) {
      if (step * kPanelWidth >= product.k) return;
      a.load(stage_of(step));
      b.load(stage_of(step) + kOperandChunks);
    };
    WarpSums sums = {};
    load(0);
#pragma unroll 1
    for (int step = 0; step * kPanelWidth < product.k; ++step) {
      wait_for_copies();
      __syncthreads();  // also frees the stage that the last step read
      load(step + 1);
      multiply_panels<T, kAAcross, kBAcross>(sums, a.stage(stage_of(step)), warp_row,
                                             b.stage(stage_of(step) + kOperandChunks), warp_column);
    }
    Result* c = call.c.as<Result>() + (product.c + int64_t{row} * product.n + column);
    store_tile(sums, warp_row, warp_column, reinterpret_cast<Pack<Result>*>(c), product.m - row,
               product.n - column, product.n, call.accumulates);
  });
}

template <class T>
auto* tensor_core_kernel(Transpose transpose) {
  return transpose == Transpose::a   ? grouped_on_tensor_cores<T, Transpose::a>
         : transpose == Transpose::b ? grouped_on_tensor_cores<T, Transpose::b>
                                     : grouped_on_tensor_cores<T, Transpose::none>;
}

Kernel make_grouped_product(const GroupedProduct& op, const Signature& signature, Context& context) {
  const GroupedSizes sizes = op.sizes(signature.inputs);
  const DType dtype = signature.inputs[1].dtype;
  const auto blocks = [&](int64_t side, int64_t on_each_multiprocessor) {
    const MatMul::Sizes all = sizes.largest();
    const int64_t down =
        op.sorts_outputs() ? all.m / side + sizes.experts : ceil_div(all.m, side) * sizes.experts;
    return narrow<unsigned>(
        std::min(down * ceil_div(all.n, side), on_each_multiprocessor * context.multiprocessors));
  };
  const Grid plain{blocks(PlainTile::kSide, 4), kBlock, sizeof(PlainTile::Memory)};
  const Grid fast{blocks(kTileSide, 2), kBlock, kTileBytes};
  return [=, stream = context.stream](const KernelArgs& args) {
    const GroupedCall call{sizes,
                           args.in<int32_t>(0),
                           {args.inputs[1], dtype},
                           {args.inputs[2], dtype},
                           {args.outputs[0], signature.outputs[0].dtype},
                           signature.accumulates[0]};
    with_pack_type(dtype, std::gcd(sizes.inputs, sizes.outputs), {call.a.data, call.b.data, call.c.data},
                   [&]<class P>(P) {
                     if constexpr (P::kPaired) {
                       launch(tensor_core_kernel<typename P::Element>(sizes.transpose), fast, stream, call);
                     } else {
                       launch(grouped_plain, plain, stream, call);
                     }
                   });
  };
}

}  // namespace
}  // namespace lockstep::cuda::tiles

namespace lockstep::cuda {

void add_grouped_product_kernels(KernelTable<Context>& table) {
  table.add(tiles::make_grouped_product);
}

}  // namespace lockstep::cuda
