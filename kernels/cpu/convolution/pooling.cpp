#include <cmath>
#include <vector>

#include <lockstep/kernels/ops/convolution/pooling.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/convolution/pooling.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// The rectangle of a source image from which one pixel of the target is made.
struct Patch {
  int first_pixel() const { return rows.begin * width + columns.begin; }

  /// Calls `visit(pixel, offset)` in row-major order, with the offset of the pixel's first channel.
  template <class Visit>
  HWY_INLINE void for_each(const Visit& visit) const {
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int pixel = row * width + columns.begin; pixel < row * width + columns.end; ++pixel) {
        visit(pixel, image + pixel * channels);
      }
    }
  }

  int64_t image;  ///< Its offset in the source.
  int64_t channels;
  int width;
  PixelRange rows, columns;
  int target_pixel;
  int64_t target;  ///< That pixel's offset.
};

HWY_INLINE Lanes moved(Lanes at, int64_t offset) {
  return {at.index + offset, at.remaining};
}

/// Calls `make(patch, lanes)` for each vector of channels of each pixel of the target.
class PoolWalk {
 public:
  PoolWalk(const PoolGeometry& geometry, int threads) : geometry_(geometry), threads_(threads) {
    columns_.reserve(geometry.columns.targets);
    for (int column = 0; column < geometry.columns.targets; ++column)
      columns_.push_back(geometry.columns.sources_of(column));
  }

  template <class Make>
  void operator()(const Make& make) const {
    const PoolAxis& rows = geometry_.rows;
    const int width = geometry_.columns.targets;
    const int64_t channels = geometry_.channels;
    in_parallel(threads_, geometry_.batch * rows.targets, 4 * channels * width, [&](Share share) HWY_ATTR {
      const Make own = make;  // a copy that stores cannot alias stays in registers
      for (int64_t line = share.begin; line < share.end; ++line) {
        const auto row = static_cast<int>(line % rows.targets);
        Patch patch{.image = line / rows.targets * rows.sources * geometry_.columns.sources * channels,
                    .channels = channels,
                    .width = geometry_.columns.sources,
                    .rows = rows.sources_of(row),
                    .target_pixel = row * width,
                    .target = line * width * channels};
        for (const PixelRange columns : columns_) {
          patch.columns = columns;
          for (const Lanes at : vectors(channels)) own(patch, at);
          ++patch.target_pixel;
          patch.target += channels;
        }
      }
    });
  }

 private:
  PoolGeometry geometry_;
  int threads_;
  std::vector<PixelRange> columns_;  // spares each pixel two divisions
};

/// The winners travel through FP32 views and lanes, which keep their bits.
HWY_INLINE Vec winner_bits(int pixel) {
  return hn::BitCast(kFloats, splat_int(pixel));
}

void pool_maxima(const PoolWalk& walk, Input x, Output y, Output winners) {
  walk([=](const Patch& patch, Lanes at) HWY_ATTR {
    Vec largest = splat(-HUGE_VALF);
    Vec winner = winner_bits(patch.first_pixel());
    patch.for_each([&](int pixel, int64_t offset) HWY_ATTR {
      const Vec value = x[moved(at, offset)];
      const auto wins = hn::Or(value > largest, hn::IsNaN(value));
      largest = hn::IfThenElse(wins, value, largest);
      winner = hn::IfThenElse(wins, winner_bits(pixel), winner);
    });
    y.set(moved(at, patch.target), largest);
    winners.set(moved(at, patch.target), winner);
  });
}

void reward_winners(const PoolWalk& walk, Input dy, Input winners, Output dx) {
  walk([=](const Patch& patch, Lanes at) HWY_ATTR {
    Vec sum = splat(0);
    patch.for_each([&](int /*pixel*/, int64_t offset) HWY_ATTR {
      const auto won = hn::BitCast(kInts, winners[moved(at, offset)]) == splat_int(patch.target_pixel);
      sum += hn::IfThenElseZero(hn::RebindMask(kFloats, won), dy[moved(at, offset)]);
    });
    dx.set(moved(at, patch.target), sum);
  });
}

/// Serves both directions.
void pool_averages(const PoolWalk& walk, Input from, Output to, float inverse_area) {
  walk([=](const Patch& patch, Lanes at) HWY_ATTR {
    Vec sum = splat(0);
    patch.for_each([&](int /*pixel*/, int64_t offset) HWY_ATTR { sum += from[moved(at, offset)]; });
    to.set(moved(at, patch.target), sum * splat(inverse_area));
  });
}

Kernel pooling_kernel(const Pool& op, const Signature& signature, bool backward, int threads) {
  const PoolGeometry geometry(op.options, signature, backward);
  return [=, kind = op.kind, dtype = signature.inputs[0].dtype,
          walk = PoolWalk(geometry, threads)](const KernelArgs& args) {
    const Input from(args.inputs[0], dtype);
    const Output to(args.outputs[0], dtype);
    if (kind == PoolKind::average) return pool_averages(walk, from, to, geometry.inverse_area());
    if (backward) return reward_winners(walk, from, args.in<float>(1), to);
    pool_maxima(walk, from, to, args.out<float>(1));
  };
}

Kernel pool_kernel(const Pool& op, const Signature& signature, Context& context) {
  return pooling_kernel(op, signature, /*backward=*/false, context.threads);
}

Kernel pool_backward_kernel(const PoolBackward& op, const Signature& signature, Context& context) {
  return pooling_kernel(op.forward, signature, /*backward=*/true, context.threads);
}

}  // namespace

void add_pooling_kernels(KernelTable<Context>& table) {
  table.add(pool_kernel);
  table.add(pool_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
