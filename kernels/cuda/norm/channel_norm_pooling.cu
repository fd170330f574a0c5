#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/norm/channel_norm.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

// The channel norms' statistics are pooled by a warp for each group.
namespace lockstep::cuda {
namespace {

struct WarpTeam {
  static constexpr int kSize = kWarpSize;

  __device__ static int64_t group() { return thread_index() / kSize; }
  __device__ static int member() { return static_cast<int>(threadIdx.x) % kSize; }

  __device__ static double sum(double value) {
#pragma unroll
    for (int distance = kSize / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
  }
};

Grid warp_for_each_group(const ChannelPooling& pooling) {
  return one_thread_each(pooling.groups() * WarpTeam::kSize);
}

// Accesses: exempt (it moves a few numbers for each row or group).
__global__ void pool_group_moments(ChannelPooling pooling, const float* from, ChannelPooling::Moments to) {
  if (WarpTeam::group() < pooling.groups()) pooling.pool_moments(WarpTeam(), WarpTeam::group(), from, to);
}

// Accesses: exempt (it moves a few numbers for each row or group).
template <class T>
__global__ void pool_group_gradients(ChannelPooling pooling, const float* sums, const T* gains,
                                     int64_t channels, const float* count, float* means) {
  const int64_t group = WarpTeam::group();
  if (group >= pooling.groups()) return;
  const T* own = gains + group * pooling.width % channels;
  pooling.pool_gradients(WarpTeam(), group, sums, [=](int64_t i) { return to_float(own[i]); }, *count, means);
}

Kernel make_pool_moments(const PoolMoments& op, const Signature& signature, Context& context) {
  return [pooling = ChannelPooling::of_ranks(signature.inputs[0], op.norm.group_width),
          stream = context.stream](const KernelArgs& args) {
    pool_moments(
        pooling, args.in<float>(0),
        {.means = args.out<float>(0), .spreads = args.out<float>(1), .total_count = args.out<float>(2)},
        stream);
  };
}

Kernel make_pool_gradient_sums(const PoolGradientSums& op, const Signature& signature, Context& context) {
  return [pooling = ChannelPooling::of_ranks(signature.inputs[0], op.norm.group_width),
          gain = signature.inputs[1], stream = context.stream](const KernelArgs& args) {
    with_element_type(gain.dtype, [&]<class T>(T) {
      launch(pool_group_gradients<T>, warp_for_each_group(pooling), stream, pooling, args.in<float>(0),
             args.in<T>(1), gain.columns(), args.in<float>(2), args.out<float>(0));
    });
  };
}

}  // namespace

void pool_moments(ChannelPooling pooling, const float* from, ChannelPooling::Moments to,
                  cudaStream_t stream) {
  launch(pool_group_moments, warp_for_each_group(pooling), stream, pooling, from, to);
}

void add_channel_pooling_kernels(KernelTable<Context>& table) {
  table.add(make_pool_moments);
  table.add(make_pool_gradient_sums);
}

}  // namespace lockstep::cuda
