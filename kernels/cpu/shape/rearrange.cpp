#include <algorithm>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/shape/rearrange.h>

namespace lockstep::cpu {
namespace {

/// `from` is null for zeros.
template <class Bits>
void move_runs(const CopiedPiece& piece, const Bits* from, Bits* to, Share share) {
  for (int64_t index = share.begin; index < share.end;) {
    const int64_t count =
        std::min({share.end - index, piece.from.rest_of_run(index), piece.to.rest_of_run(index)});
    const Bits zero = 0;
    const Bits* source = from != nullptr ? from + piece.from.offset(index) : &zero;
    const int64_t source_step = from != nullptr ? piece.from.step() : 0;
    Bits* target = to + piece.to.offset(index);
    const int64_t target_step = piece.to.step();
    if (target_step == 1 && source_step == 1) {
      std::copy_n(source, count, target);
    } else if (target_step == 1 && source_step == 0) {
      std::fill_n(target, count, *source);
    } else {
      for (int64_t i = 0; i < count; ++i) target[i * target_step] = source[i * source_step];
    }
    index += count;
  }
}

template <class Bits>
void move_tiles(const Transposition& plan, const Bits* from, Bits* to, Share share) {
  for (int64_t index = share.begin; index < share.end; ++index) {
    const Transposition::Tile tile = plan.tile(index);
    // Rows that are a power of two apart evict each other from the cache, so each is visited once.
    Bits staged[Transposition::kTile][Transposition::kTile];
    for (int64_t column = 0; column < tile.columns; ++column) {
      const Bits* source = from + tile.from + column * plan.from_stride;
      for (int64_t row = 0; row < tile.rows; ++row) staged[row][column] = source[row];
    }
    for (int64_t row = 0; row < tile.rows; ++row) {
      std::copy_n(staged[row], tile.columns, to + tile.to + row * plan.to_stride);
    }
  }
}

template <class Bits>
Kernel moving_kernel(const Rearrange& op, int threads) {
  return [threads, pieces = op.pieces, tiled = Transposition::of(op.pieces[0])](const KernelArgs& args) {
    for (size_t i = 0; i < pieces.size(); ++i) {
      const CopiedPiece& piece = pieces[i];
      const Bits* from = i < args.inputs.size() ? args.in<Bits>(i) + piece.from_first : nullptr;
      Bits* to = args.out<Bits>(0) + piece.to_first;
      if (i == 0 && tiled) {
        in_parallel(threads, tiled->tiles(), piece.count / tiled->tiles(),
                    [&](Share share) { move_tiles(*tiled, from, to, share); });
      } else {
        in_parallel(threads, piece.count, 1, [&](Share share) { move_runs(piece, from, to, share); });
      }
    }
  };
}

Kernel rearrange_kernel(const Rearrange& op, const Signature& signature, Context& context) {
  return with_bits_of(signature.outputs[0].dtype,
                      [&]<class Bits>(Bits) { return moving_kernel<Bits>(op, context.threads); });
}

}  // namespace

void add_rearrange_kernels(KernelTable<Context>& table) {
  table.add(rearrange_kernel);
}

}  // namespace lockstep::cpu
