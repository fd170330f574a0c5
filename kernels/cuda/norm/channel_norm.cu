#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/norm/channel_norm.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>

namespace lockstep::cuda {
namespace {

struct ChannelCall : ChannelOperands {
  float epsilon;
  bool rectifies;
};

/// What belongs to a thread's channels.
template <class P>
struct ChannelNormaliser {
  __device__ ChannelNormaliser(const ChannelStrip<P>& strip, const ChannelCall& in)
      : mean(strip.of_statistic(in.mean)),
        inverse_deviation(strip.of_statistic(in.variance)),
        gain(strip.of_vector(in.gain)),
        bias(strip.of_vector(in.bias)),
        rectifies(in.rectifies) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) inverse_deviation[i] = rsqrtf(inverse_deviation[i] + in.epsilon);
  }

  __device__ Floats<P> operator()(P x) const {
    Floats<P> n = to_floats(x);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) n[i] = (n[i] - mean[i]) * inverse_deviation[i];
    return n;
  }

  __device__ Floats<P> scaled(Floats<P> n) const {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) n[i] = fmaf(n[i], gain[i], bias[i]);
    return n;
  }

  __device__ P result(Floats<P> values) const {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = rectifies && values[i] < 0 ? 0 : values[i];
    return from_floats<P>(values);
  }

  /// What is left of dy behind the ReLU.
  __device__ Floats<P> passed(P dy, Floats<P> n) const {
    Floats<P> values = to_floats(dy);
    const Floats<P> y = scaled(n);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = rectifies && y[i] <= 0 ? 0 : values[i];
    return values;
  }

  Floats<P> mean, inverse_deviation, gain, bias;
  bool rectifies;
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
struct OtherAndInput {
  __device__ static OtherAndInput at(const ChannelOperands& in, int64_t pack) {
    return {in.other != nullptr ? static_cast<const P*>(in.other)[pack] : P{},
            static_cast<const P*>(in.x)[pack]};
  }

  P other, x;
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

// Accesses: reads 4, writes 1, narrow 20 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void normalise_strips(ChannelLayout layout, ChannelCall in, P* y) {
  const ChannelStrip<P> strip(layout, in.present);
  if (!strip.exists()) return;
  const ChannelNormaliser<P> normalise(strip, in);
  const auto write = [&](int64_t at, OtherAndInput<P> loaded) {
    y[at] = normalise.result(normalise.scaled(normalise(loaded.x)) + to_floats(loaded.other));
  };
  const auto skip = [&](int64_t at) {
    y[at] = in.other != nullptr ? normalise.result(to_floats(static_cast<const P*>(in.other)[at])) : P{};
  };
  strip.for_rows([&](int64_t at) { return OtherAndInput<P>::at(in, at); }, write, skip);
}

// Accesses: reads 4, writes 0, narrow 36 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void sum_channel_gradients(ChannelLayout layout, ChannelCall in, float* partials) {
  const ChannelStrip<P> strip(layout, in.present);
  GradientSums<P> sums{};
  if (strip.exists()) {
    const ChannelNormaliser<P> normalise(strip, in);
    const auto add = [&](int64_t, OtherAndInput<P> loaded) {
      const Floats<P> n = normalise(loaded.x);
      GradientSums<P> terms{n, normalise.passed(loaded.other, n)};
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) terms.products[i] *= terms.gradients[i];
      sums.absorb(terms);
    };
    strip.for_rows([&](int64_t at) { return OtherAndInput<P>::at(in, at); }, add, [](int64_t) {});
  }
  if (!strip.reduce_down(sums)) return;
  float* own = partials + strip.partial(2);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    own[i] = sums.products[i];
    own[layout.plane() + i] = sums.gradients[i];
  }
}

// Accesses: reads 4, writes 1, narrow 36 (statistics and partial sums, once for each thread, and whether a
// sample is present).
template <class P>
__global__ void normalise_strips_backward(ChannelLayout layout, ChannelCall in, P* dx) {
  const ChannelStrip<P> strip(layout, in.present);
  if (!strip.exists()) return;
  const ChannelNormaliser<P> normalise(strip, in);
  const bool projects = in.gradient_means != nullptr;
  const Floats<P> mean_gn = projects ? strip.of_statistic(in.gradient_means) : Floats<P>{};
  const Floats<P> mean_g = projects ? strip.of_statistic(in.gradient_means + layout.plane()) : Floats<P>{};
  const auto write = [&](int64_t at, OtherAndInput<P> loaded) {
    const Floats<P> n = normalise(loaded.x);
    Floats<P> values = normalise.passed(loaded.other, n);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float along_n = projects ? n[i] * mean_gn[i] : 0;
      values[i] = (values[i] * normalise.gain[i] - mean_g[i] - along_n) * normalise.inverse_deviation[i];
    }
    dx[at] = from_floats<P>(values);
  };
  strip.for_rows([&](int64_t at) { return OtherAndInput<P>::at(in, at); }, write,
                 [&](int64_t at) { dx[at] = P{}; });
}

/// How one call goes over x.
struct ChannelPass {
  ChannelPass(const ChannelNormOp& op, const Signature& signature, const Context& context)
      : layout(signature.inputs[0], op.norm.per_sample, DeviceKind::cuda),
        dtype(signature.inputs[0].dtype),
        epsilon(op.norm.epsilon),
        rectifies(op.norm.rectifies),
        stream(context.stream) {}

  ChannelCall call(const KernelArgs& args, size_t first, size_t present_index) const {
    return {ChannelOperands::from(args, first, present_index), epsilon, rectifies};
  }

  template <class Function>
  void with_pack(const ChannelOperands& in, const void* result, Function function) const {
    with_pack_type(dtype, layout.channels, {in.other, in.x, in.gain, in.bias, result}, function);
  }

  ChannelLayout layout;
  DType dtype;
  float epsilon;
  bool rectifies;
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
  return [pass = ChannelPass(op, signature, context), first = op.place_of_x()](const KernelArgs& args) {
    const ChannelCall in = pass.call(args, first, first + 6);
    pass.with_pack(in, args.outputs[0], [&]<class P>(P) {
      launch(normalise_strips<P>, ChannelStrip<P>::grid(pass.layout), pass.stream, pass.layout, in,
             args.out<P>(0));
    });
  };
}

Kernel make_gradient_sums(const ChannelGradientSums& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context),
          accumulates = signature.accumulates](const KernelArgs& args) {
    const ChannelCall in = pass.call(args, 1, 6);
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
    ChannelCall in = pass.call(args, 1, 7);
    in.gradient_means = optional_floats(args, 6);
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
