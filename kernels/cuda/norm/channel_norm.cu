#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/norm/channel_norm.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

namespace lockstep::cuda {
namespace {

/// What the passes over x may be given. Null where an op has no such input.
struct ChannelOperands {
  const void *dy, *x, *gain, *bias;
  const float *mean, *variance, *gradient_means, *present;
  float epsilon;
};

/// Turns a thread's channels into n.
template <class P>
struct ChannelNormaliser {
  __device__ ChannelNormaliser(const ChannelStrip<P>& strip, const ChannelOperands& in)
      : mean(strip.of_statistic(in.mean)), inverse_deviation(strip.of_statistic(in.variance)) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) inverse_deviation[i] = rsqrtf(inverse_deviation[i] + in.epsilon);
  }

  __device__ Floats<P> operator()(P x) const {
    Floats<P> n = to_floats(x);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) n[i] = (n[i] - mean[i]) * inverse_deviation[i];
    return n;
  }

  Floats<P> mean, inverse_deviation;
};

template <class P>
struct RunningMoments {
  /// Chan's formula.
  __device__ void absorb(const RunningMoments& other) {
    if (other.count == 0) return;
    const float share = other.count / (count + other.count);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float distance = other.mean[i] - mean[i];
      mean[i] += distance * share;
      squares[i] += other.squares[i] + distance * (share * count) * distance;
    }
    count += other.count;
  }

  Floats<P> mean, squares;
  float count;
};

template <class P>
struct GradientSums {
  __device__ void absorb(const GradientSums& other) {
    products = products + other.products;
    gradients = gradients + other.gradients;
  }

  Floats<P> products, gradients;
};

template <class P>
struct GradientAndInput {
  P dy, x;
};

// Accesses: reads 1, writes 0, narrow 28 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void measure_channels(ChannelLayout layout, ChannelOperands in, float* partials) {
  const ChannelStrip<P> strip(layout, in.present);
  RunningMoments<P> moments{};
  if (strip.exists()) {
    strip.for_rows([&](int64_t at) { return static_cast<const P*>(in.x)[at]; },
                   [&](int64_t, P x) { moments.absorb({to_floats(x), {}, 1}); }, [](int64_t) {});
  }
  if (!strip.reduce_down(moments)) return;
  float* own = partials + strip.partial(3);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    own[i] = moments.count;
    own[layout.plane() + i] = moments.mean[i];
    own[2 * layout.plane() + i] = moments.squares[i];
  }
}

// Accesses: reads 3, writes 1, narrow 20 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void normalise_strips(ChannelLayout layout, ChannelOperands in, P* y) {
  const ChannelStrip<P> strip(layout, in.present);
  if (!strip.exists()) return;
  const ChannelNormaliser<P> normalise(strip, in);
  const Floats<P> gain = strip.of_vector(in.gain);
  const Floats<P> bias = strip.of_vector(in.bias);
  const auto write = [&](int64_t at, P x) {
    Floats<P> values = normalise(x);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = values[i] * gain[i] + bias[i];
    y[at] = from_floats<P>(values);
  };
  strip.for_rows([&](int64_t at) { return static_cast<const P*>(in.x)[at]; }, write,
                 [&](int64_t at) { y[at] = P{}; });
}

template <class P>
__device__ GradientAndInput<P> load_gradient_and_input(const ChannelOperands& in, int64_t at) {
  return {static_cast<const P*>(in.dy)[at], static_cast<const P*>(in.x)[at]};
}

// Accesses: reads 2, writes 0, narrow 36 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void sum_channel_gradients(ChannelLayout layout, ChannelOperands in, float* partials) {
  const ChannelStrip<P> strip(layout, in.present);
  GradientSums<P> sums{};
  if (strip.exists()) {
    const ChannelNormaliser<P> normalise(strip, in);
    const auto add = [&](int64_t, GradientAndInput<P> loaded) {
      GradientSums<P> terms{normalise(loaded.x), to_floats(loaded.dy)};
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) terms.products[i] *= terms.gradients[i];
      sums.absorb(terms);
    };
    strip.for_rows([&](int64_t at) { return load_gradient_and_input<P>(in, at); }, add, [](int64_t) {});
  }
  if (!strip.reduce_down(sums)) return;
  float* own = partials + strip.partial(2);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    own[i] = sums.products[i];
    own[layout.plane() + i] = sums.gradients[i];
  }
}

// Accesses: reads 3, writes 1, narrow 36 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void normalise_strips_backward(ChannelLayout layout, ChannelOperands in, P* dx) {
  const ChannelStrip<P> strip(layout, in.present);
  if (!strip.exists()) return;
  const ChannelNormaliser<P> normalise(strip, in);
  const Floats<P> gain = strip.of_vector(in.gain);
  const bool projects = in.gradient_means != nullptr;
  const Floats<P> mean_gn = projects ? strip.of_statistic(in.gradient_means) : Floats<P>{};
  const Floats<P> mean_g = projects ? strip.of_statistic(in.gradient_means + layout.plane()) : Floats<P>{};
  const auto write = [&](int64_t at, GradientAndInput<P> loaded) {
    const Floats<P> n = projects ? normalise(loaded.x) : Floats<P>{};
    Floats<P> values = to_floats(loaded.dy);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i)
      values[i] = (values[i] * gain[i] - mean_g[i] - n[i] * mean_gn[i]) * normalise.inverse_deviation[i];
    dx[at] = from_floats<P>(values);
  };
  strip.for_rows([&](int64_t at) { return load_gradient_and_input<P>(in, at); }, write,
                 [&](int64_t at) { dx[at] = P{}; });
}

/// How one call goes over x.
struct ChannelPass {
  ChannelPass(const ChannelNormOp& op, const Signature& signature, const Context& context)
      : layout(signature.inputs[0], op.norm.per_sample, DeviceKind::cuda),
        dtype(signature.inputs[0].dtype),
        epsilon(op.norm.epsilon),
        stream(context.stream) {}

  template <class Function>
  void with_pack(const ChannelOperands& in, const void* result, Function function) const {
    with_pack_type(dtype, layout.channels, {in.dy, in.x, in.gain, in.bias, result}, function);
  }

  ChannelLayout layout;
  DType dtype;
  float epsilon;
  cudaStream_t stream;
};

Kernel make_channel_moments(const ChannelMoments& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context)](const KernelArgs& args) {
    const ChannelOperands in{.x = args.inputs[0], .present = optional_floats(args, 1)};
    const ChannelLayout& layout = pass.layout;
    const int64_t plane = layout.plane();
    auto* partials = Scratch(args.workspace).take<float>(layout.parts * 3 * plane);
    pass.with_pack(in, nullptr, [&]<class P>(P) {
      launch(measure_channels<P>, ChannelStrip<P>::grid(layout, sizeof(RunningMoments<P>)), pass.stream,
             layout, in, partials);
    });
    auto* moments = args.out<float>(0);
    pool_moments({layout.parts, plane, 1}, partials,
                 {.counts = moments, .means = moments + plane, .spreads = moments + 2 * plane}, pass.stream);
  };
}

Kernel make_normalise_channels(const NormaliseChannels& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context)](const KernelArgs& args) {
    const ChannelOperands in{.x = args.inputs[0],
                             .gain = args.inputs[1],
                             .bias = args.inputs[2],
                             .mean = args.in<float>(3),
                             .variance = args.in<float>(4),
                             .present = optional_floats(args, 6),
                             .epsilon = pass.epsilon};
    pass.with_pack(in, args.outputs[0], [&]<class P>(P) {
      launch(normalise_strips<P>, ChannelStrip<P>::grid(pass.layout), pass.stream, pass.layout, in,
             args.out<P>(0));
    });
  };
}

Kernel make_gradient_sums(const ChannelGradientSums& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context),
          accumulates = signature.accumulates](const KernelArgs& args) {
    const ChannelOperands in{.dy = args.inputs[0],
                             .x = args.inputs[1],
                             .mean = args.in<float>(2),
                             .variance = args.in<float>(3),
                             .present = optional_floats(args, 4),
                             .epsilon = pass.epsilon};
    const ChannelLayout& layout = pass.layout;
    const int64_t plane = layout.plane();
    auto* partials = Scratch(args.workspace).take<float>(layout.parts * 2 * plane);
    pass.with_pack(in, nullptr, [&]<class P>(P) {
      launch(sum_channel_gradients<P>, ChannelStrip<P>::grid(layout, sizeof(GradientSums<P>)), pass.stream,
             layout, in, partials);
    });
    auto* sums = args.out<float>(0);
    sum_partials(partials, layout.parts, 2 * plane, sums, /*accumulates=*/false, pass.stream);
    sum_partials(sums, layout.sets, layout.channels, args.out<float>(1), accumulates[1], pass.stream);
    sum_partials(sums + plane, layout.sets, layout.channels, args.out<float>(2), accumulates[2], pass.stream);
  };
}

Kernel make_normalise_channels_backward(const NormaliseChannelsBackward& op, const Signature& signature,
                                        Context& context) {
  return [pass = ChannelPass(op, signature, context)](const KernelArgs& args) {
    const ChannelOperands in{.dy = args.inputs[0],
                             .x = args.inputs[1],
                             .gain = args.inputs[2],
                             .mean = args.in<float>(3),
                             .variance = args.in<float>(4),
                             .gradient_means = optional_floats(args, 5),
                             .present = optional_floats(args, 6),
                             .epsilon = pass.epsilon};
    pass.with_pack(in, args.outputs[0], [&]<class P>(P) {
      launch(normalise_strips_backward<P>, ChannelStrip<P>::grid(pass.layout), pass.stream, pass.layout, in,
             args.out<P>(0));
    });
  };
}

}  // namespace

void add_channel_norm_kernels(KernelTable<Context>& table) {
  table.add(make_channel_moments);
  table.add(make_normalise_channels);
  table.add(make_gradient_sums);
  table.add(make_normalise_channels_backward);
}

}  // namespace lockstep::cuda
