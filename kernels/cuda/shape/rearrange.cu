#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/shape/rearrange.h>

namespace lockstep::cuda {
namespace {

// A thread moves one unit, which is an element or a pack of them. `from` is null for zeros.
// Accesses: reads 1, writes 1.
template <class Unit>
__global__ void move_units(const Unit* from, Walk from_walk, Unit* to, Walk to_walk, int64_t count) {
  const int64_t index = thread_index();
  if (index >= count) return;
  Unit unit{};
  if (from != nullptr) unit = from[from_walk.offset(index)];
  to[to_walk.offset(index)] = unit;
}

// A word more in each row puts the elements of a column in different banks.
constexpr int kStagedPitch = Transposition::kTile + 1;

// A block takes a tile, which it reads column by column and writes row by row, a warp to each.
// Accesses: exempt (it transposes through shared memory, and a warp's accesses lie side by side both ways).
template <class Bits>
__global__ void move_tiles(const Bits* from, Bits* to, Transposition plan) {
  static_assert(Transposition::kTile == kWarpSize);
  const Transposition::Tile tile = plan.tile(blockIdx.x);
  auto* staged = shared_memory<uint32_t>();
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  constexpr int kWarps = kBlockThreads / kWarpSize;
#pragma unroll
  for (int turn = 0; turn < Transposition::kTile / kWarps; ++turn) {
    const int column = warp + turn * kWarps;
    if (column < tile.columns && lane < tile.rows) {
      staged[lane * kStagedPitch + column] = from[tile.from + column * plan.from_stride + lane];
    }
  }
  __syncthreads();
  for (int row = warp; row < tile.rows && lane < tile.columns; row += kWarps) {
    to[tile.to + row * plan.to_stride + lane] = static_cast<Bits>(staged[row * kStagedPitch + lane]);
  }
}

/// The same walk over packs of `size` elements, if it visits whole ones.
std::optional<Walk> in_packs(Walk walk, int64_t size) {
  if (walk.step() != 1 || walk.run() % size != 0) return std::nullopt;
  walk.sizes[0] /= size;
  for (int axis = 1; axis < walk.axes; ++axis) {
    if (walk.strides[axis] % size != 0) return std::nullopt;
    walk.strides[axis] /= size;
  }
  return walk;
}

template <class Bits>
void move_piece(const CopiedPiece& piece, const std::optional<Transposition>& tiled, const Bits* from,
                Bits* to, cudaStream_t stream) {
  if (tiled) {
    const Grid grid{narrow<unsigned>(tiled->tiles()), kBlockThreads,
                    sizeof(uint32_t) * Transposition::kTile * kStagedPitch};
    return launch(move_tiles<Bits>, grid, stream, from, to, *tiled);
  }
  constexpr int64_t kSize = kPackBytes / sizeof(Bits);
  const std::optional<Walk> from_packs = in_packs(piece.from, kSize);
  const std::optional<Walk> to_packs = in_packs(piece.to, kSize);
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to);
  if (from_packs && to_packs && addresses % kPackBytes == 0) {
    using Words = Pack<uint32_t>;
    launch(move_units<Words>, one_thread_each(piece.count / kSize), stream,
           reinterpret_cast<const Words*>(from), *from_packs, reinterpret_cast<Words*>(to), *to_packs,
           piece.count / kSize);
  } else {
    launch(move_units<Bits>, one_thread_each(piece.count), stream, from, piece.from, to, piece.to,
           piece.count);
  }
}

template <class Bits>
Kernel moving_kernel(const Rearrange& op, Context& context) {
  return [pieces = op.pieces, tiled = Transposition::of(op.pieces[0]), &context](const KernelArgs& args) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      const CopiedPiece& piece = pieces[i];
      move_piece(piece, i == 0 ? tiled : std::nullopt,
                 i < args.inputs.size() ? args.in<Bits>(i) + piece.from_first : nullptr,
                 args.out<Bits>(0) + piece.to_first, context.stream);
    }
  };
}

Kernel make_rearrange(const Rearrange& op, const Signature& signature, Context& context) {
  return with_bits_of(signature.outputs[0].dtype,
                      [&]<class Bits>(Bits) { return moving_kernel<Bits>(op, context); });
}

}  // namespace

void add_rearrange_kernels(KernelTable<Context>& table) {
  table.add(make_rearrange);
}

}  // namespace lockstep::cuda
