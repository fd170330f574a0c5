#include <cmath>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/convolution/pooling.h>

// A thread makes one pack of channels of one pixel of the target. Here `PoolGeometry::channels` counts packs.
namespace lockstep::cuda {
namespace {

template <class P>
using Winners = Pack<int32_t, P::kSize>;

/// The rectangle of a source image from which this thread's pack is made.
struct PoolPatch {
  __device__ explicit PoolPatch(const PoolGeometry& geometry)
      : target(thread_index()), packs(geometry.channels), width(geometry.columns.sources) {
    const int pixels = geometry.rows.targets * geometry.columns.targets;
    const int64_t sample = target / packs / pixels;
    exists = sample < geometry.batch;
    target_pixel = static_cast<int>(target / packs - sample * pixels);
    image = sample * geometry.rows.sources * width * packs + target % packs;
    rows = geometry.rows.sources_of(target_pixel / geometry.columns.targets);
    columns = geometry.columns.sources_of(target_pixel % geometry.columns.targets);
  }

  /// Calls `visit(pixel, pack)` in row-major order.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    for (int row = rows.begin; row < rows.end; ++row) {
#pragma unroll 1
      for (int pixel = row * width + columns.begin; pixel < row * width + columns.end; ++pixel) {
        visit(pixel, image + pixel * packs);
      }
    }
  }

  int64_t target, packs;
  int width;
  bool exists;
  int target_pixel;
  int64_t image;  ///< This thread's pack of the source's first pixel.
  PixelRange rows, columns;
};

// Accesses: reads 1, writes 2.
template <class P>
__global__ void pool_maxima(PoolGeometry geometry, const P* x, P* y, Winners<P>* winners) {
  const PoolPatch patch(geometry);
  if (!patch.exists) return;
  Floats<P> largest;
  Winners<P> winner;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    largest[i] = -INFINITY;
    winner[i] = patch.rows.begin * patch.width + patch.columns.begin;
  }
  patch.for_each([&](int pixel, int64_t at) {
    const Floats<P> values = to_floats(x[at]);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const bool wins = values[i] > largest[i] || std::isnan(values[i]);
      largest[i] = wins ? values[i] : largest[i];
      winner[i] = wins ? pixel : winner[i];
    }
  });
  y[patch.target] = from_floats<P>(largest);
  winners[patch.target] = winner;
}

// Accesses: reads 2, writes 1.
template <class P>
__global__ void reward_winners(PoolGeometry geometry, const P* dy, const Winners<P>* winners, P* dx) {
  const PoolPatch patch(geometry);
  if (!patch.exists) return;
  Floats<P> sum{};
  patch.for_each([&](int /*pixel*/, int64_t at) {
    const Floats<P> gradients = to_floats(dy[at]);
    const Winners<P> winner = winners[at];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sum[i] += winner[i] == patch.target_pixel ? gradients[i] : 0;
  });
  dx[patch.target] = from_floats<P>(sum);
}

/// Serves both directions.
// Accesses: reads 1, writes 1.
template <class P>
__global__ void pool_averages(PoolGeometry geometry, const P* from, P* to, float inverse_area) {
  const PoolPatch patch(geometry);
  if (!patch.exists) return;
  Floats<P> sum{};
  patch.for_each([&](int /*pixel*/, int64_t at) { sum = sum + to_floats(from[at]); });
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) sum[i] *= inverse_area;
  to[patch.target] = from_floats<P>(sum);
}

Kernel make_pooling(const Pool& op, const Signature& signature, bool backward, cudaStream_t stream) {
  const PoolGeometry geometry(op.options, signature, backward);
  return [=, average = op.kind == PoolKind::average, target = signature.outputs[0]](const KernelArgs& args) {
    const void* winners = average ? nullptr : backward ? args.inputs[1] : args.outputs[1];
    with_pack_type(
        target.dtype, geometry.channels, {args.inputs[0], args.outputs[0], winners}, [&]<class P>(P) {
          PoolGeometry in_packs = geometry;
          in_packs.channels /= P::kSize;
          const Grid grid = one_thread_each(target.elements() / P::kSize);
          const P* from = args.in<P>(0);
          P* to = args.out<P>(0);
          if (average)
            return launch(pool_averages<P>, grid, stream, in_packs, from, to, geometry.inverse_area());
          if (backward)
            return launch(reward_winners<P>, grid, stream, in_packs, from, args.in<Winners<P>>(1), to);
          launch(pool_maxima<P>, grid, stream, in_packs, from, to, args.out<Winners<P>>(1));
        });
  };
}

Kernel make_pool(const Pool& op, const Signature& signature, Context& context) {
  return make_pooling(op, signature, /*backward=*/false, context.stream);
}

Kernel make_pool_backward(const PoolBackward& op, const Signature& signature, Context& context) {
  return make_pooling(op.forward, signature, /*backward=*/true, context.stream);
}

}  // namespace

void add_pooling_kernels(KernelTable<Context>& table) {
  table.add(make_pool);
  table.add(make_pool_backward);
}

}  // namespace lockstep::cuda
