#pragma once

#include <bit>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/norm/channel_norm_math.h>

// How the channel norms' kernels go over x. A block takes a strip of channels down one part of the rows. Its
// threads lie across the strip, a pack each, and then down it, so each keeps to its own channels.
namespace lockstep::cuda {

/// This thread's share of its block's strip.
template <class P>
class ChannelStrip {
 public:
  /// Each thread gets `shared_bytes` for `reduce_down`.
  static Grid grid(const ChannelLayout& layout, size_t shared_bytes = 0) {
    constexpr int64_t kWidest = P::kSize == 1 ? kWarpSize : 8;  // up to a cache line
    const int64_t packs = layout.channels / P::kSize;
    const unsigned across = std::bit_ceil(static_cast<unsigned>(std::min(packs, kWidest)));
    return {
        {narrow<unsigned>(layout.sets * layout.parts), narrow<unsigned>(ceil_div<int64_t>(packs, across))},
        {across, kBlockThreads / across},
        kBlockThreads * shared_bytes};
  }

  __device__ ChannelStrip(const ChannelLayout& layout, const float* present)
      : layout_(layout),
        present_(present),
        channel_((int64_t{blockIdx.y} * blockDim.x + threadIdx.x) * P::kSize) {}

  /// False for a spare thread beyond the last channel.
  __device__ bool exists() const { return channel_ < layout_.channels; }

  /// Its channels of a gain or a bias.
  __device__ Floats<P> of_vector(const void* vector) const {
    return to_floats(static_cast<const P*>(vector)[channel_ / P::kSize]);
  }

  /// Its channels of its set's statistic.
  __device__ Floats<P> of_statistic(const float* statistic) const {
    const float* own = statistic + blockIdx.x / layout_.parts * layout_.channels + channel_;
    Floats<P> values;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = own[i];
    return values;
  }

  /// Where its first channel is in an array of [parts, kinds, sets, channels].
  __device__ int64_t partial(int kinds) const { return layout_.partial(blockIdx.x, kinds) + channel_; }

  /// For its pack `at` of each of its rows, calls `use(at, load(at))` with several loads in flight, or
  /// `skip(at)` if the sample is absent.
  template <class Load, class Use, class Skip>
  __device__ void for_rows(Load load, Use use, Skip skip) const {
    constexpr int kInFlight = 4;
    const int64_t end = layout_.first_row(blockIdx.x + 1);
    const int64_t step = blockDim.y;
    const int64_t packs = layout_.channels / P::kSize;
#pragma unroll 1
    for (int64_t first = layout_.first_row(blockIdx.x) + threadIdx.y; first < end;
         first += kInFlight * step) {
      const auto pack = [&](int i) { return (first + i * step) * packs + channel_ / P::kSize; };
      bool present[kInFlight];
      decltype(load(0)) loaded[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) present[i] = first + i * step < end && is_present(first + i * step);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (present[i]) loaded[i] = load(pack(i));
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (present[i]) use(pack(i), loaded[i]);
        if (!present[i] && first + i * step < end) skip(pack(i));
      }
    }
  }

  /// Merges the results of the threads that share channels. The whole block must call it. True for the
  /// threads that then hold the total.
  template <class Result>
  __device__ bool reduce_down(Result& mine) const {
    Result* own = shared_memory<Result>() + threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll 1
    for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
      if (threadIdx.y >= half && threadIdx.y < 2 * half) *own = mine;
      __syncthreads();
      if (threadIdx.y < half) mine.absorb(own[size_t{half} * blockDim.x]);
    }
    return threadIdx.y == 0 && exists();
  }

 private:
  __device__ bool is_present(int64_t row) const {
    return !present_ || present_[row / layout_.sample_rows] != 0;
  }

  const ChannelLayout& layout_;
  const float* present_;
  int64_t channel_;
};

/// Queues ChannelPooling::pool_moments for every group.
void pool_moments(ChannelPooling pooling, const float* from, ChannelPooling::Moments to, cudaStream_t stream);

}  // namespace lockstep::cuda
