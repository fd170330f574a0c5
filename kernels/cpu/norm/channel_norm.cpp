#include <lockstep/kernels/ops/norm/channel_norm.h>
#include <lockstep/kernels/ops/norm/channel_norm_math.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/norm/channel_norm.cpp"
#include <lockstep/kernels/cpu/simd.h>

// Each pass takes a block of rows at a time, and goes down it once for each vector of channels. So what
// belongs to those channels stays in registers, and the block in the cache.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Neighbouring rows of one part, whose samples are all present or all absent.
struct RowBlock {
  /// Calls `visit` with these lanes of each row.
  template <class Visit>
  HWY_INLINE void down(Lanes at, const Visit& visit) const {
    for (int64_t row = 0; row < rows; ++row) visit(Lanes{start + row * channels + at.index, at.remaining});
  }

  void clear_in(Output tensor) const { clear(tensor + start, rows * channels); }

  int64_t start;  ///< In elements.
  int64_t rows, channels;
  int64_t statistics;  ///< Where its set starts in a statistic.
  bool present;
};

/// How one call goes over x.
struct ChannelPass {
  ChannelPass(const ChannelNormOp& op, const Signature& signature, const Context& context)
      : layout(signature.inputs[0], op.norm.per_sample, DeviceKind::cpu),
        dtype(signature.inputs[0].dtype),
        epsilon(op.norm.epsilon),
        rectifies(op.norm.rectifies),
        threads(context.threads) {}

  /// Calls `body` with the type as a constant if it is a usual one, which takes the branches out of loops.
  template <class Body>
  HWY_INLINE void with_type(const Body& body) const {
    if (dtype == DType::f32) return body(DType::f32);
    if (dtype == DType::bf16) return body(DType::bf16);
    body(DType::f16);
  }

  template <class Visit>
  void for_parts(const Visit& visit) const {
    in_parallel(threads, layout.sets * layout.parts, layout.first_row(1) * layout.channels, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) visit(part);
    });
  }

  template <class Visit>
  void for_blocks(int64_t part, const float* present, const Visit& visit) const {
    const int64_t most_rows = std::clamp<int64_t>(1024 / layout.channels, 4, 128);
    const auto is_present = [&](int64_t sample) { return !present || present[sample] != 0; };
    for (int64_t row = layout.first_row(part), end = layout.first_row(part + 1); row < end;) {
      const int64_t sample = row / layout.sample_rows;
      int64_t stop = std::min(end, row + most_rows);
      for (int64_t next = sample + 1; next * layout.sample_rows < stop; ++next) {
        if (is_present(next) != is_present(sample)) stop = next * layout.sample_rows;
      }
      visit(RowBlock{row * layout.channels, stop - row, layout.channels,
                     part / layout.parts * layout.channels, is_present(sample)});
      row = stop;
    }
  }

  ChannelLayout layout;
  DType dtype;
  float epsilon;
  bool rectifies;
  int threads;
};

/// What belongs to a vector of channels.
struct Normaliser {
  HWY_INLINE Normaliser(const RowBlock& block, const ChannelPass& pass, const ChannelOperands& in, Lanes at)
      : mean(Input(in.mean + block.statistics)[at]),
        inverse_deviation(splat(1) /
                          hn::Sqrt(Input(in.variance + block.statistics)[at] + splat(pass.epsilon))),
        gain(Input(in.gain, pass.dtype)[at]),
        bias(Input(in.bias, pass.dtype)[at]),
        rectifies(pass.rectifies) {}

  HWY_INLINE Vec operator()(Vec x) const { return (x - mean) * inverse_deviation; }
  HWY_INLINE Vec scaled(Vec n) const { return hn::MulAdd(n, gain, bias); }

  /// What is left of dy behind the ReLU.
  HWY_INLINE Vec passed(Vec dy, Vec n) const {
    return rectifies ? hn::IfThenZeroElse(scaled(n) <= splat(0), dy) : dy;
  }

  Vec mean, inverse_deviation, gain, bias;
  bool rectifies;
};

/// A team of one, for ChannelPooling.
struct OneThread {
  static constexpr int kSize = 1;
  static int member() { return 0; }
  static double sum(double value) { return value; }
};

void pool_all_moments(int threads, ChannelPooling pooling, const float* from, ChannelPooling::Moments to) {
  in_parallel(threads, pooling.groups(), 4 * pooling.terms(), [&](Share share) {
    for (int64_t group = share.begin; group < share.end; ++group)
      pooling.pool_moments(OneThread(), group, from, to);
  });
}

/// Merges the block's moments into those of `earlier` rows, by Chan's formula.
HWY_INLINE void absorb_block(const RowBlock block, Input x, int64_t earlier, Output means, Output squares) {
  const auto rows = static_cast<float>(block.rows);
  const float share = rows / static_cast<float>(earlier + block.rows);
  for (const Lanes at : vectors(block.channels)) {
    const Vec origin = (x + block.start)[at];  // which keeps the sum small
    Vec sum = splat(0);
    block.down(at, [&](Lanes here) HWY_ATTR { sum += x[here] - origin; });
    const Vec mean = origin + sum / splat(rows);
    Vec spread = splat(0);
    block.down(at, [&](Lanes here) HWY_ATTR {
      const Vec centred = x[here] - mean;
      spread = hn::MulAdd(centred, centred, spread);
    });
    const Vec distance = mean - means[at];
    const Vec weighted = distance * splat(share * static_cast<float>(earlier));
    means.set(at, hn::MulAdd(distance, splat(share), means[at]));
    squares.set(at, squares[at] + hn::MulAdd(weighted, distance, spread));
  }
}

HWY_FLATTEN void measure_block(const RowBlock block, const ChannelPass& pass, const void* x, int64_t earlier,
                               float* means, float* squares) {
  pass.with_type([&](DType dtype) HWY_ATTR { absorb_block(block, {x, dtype}, earlier, means, squares); });
}

Kernel moments_kernel(const ChannelMoments& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context)](const KernelArgs& args) {
    const ChannelLayout& layout = pass.layout;
    const int64_t plane = layout.plane();
    auto* partials = Scratch(args.workspace).take<float>(layout.parts * 3 * plane);
    pass.for_parts([&](int64_t part) {
      float* own = partials + layout.partial(part, 3);
      clear(own + plane, layout.channels);
      clear(own + 2 * plane, layout.channels);
      int64_t count = 0;
      pass.for_blocks(part, optional_floats(args, 1), [&](const RowBlock& block) {
        if (!block.present) return;
        measure_block(block, pass, args.inputs[0], count, own + plane, own + 2 * plane);
        count += block.rows;
      });
      std::fill_n(own, layout.channels, static_cast<float>(count));
    });
    auto* moments = args.out<float>(0);
    pool_all_moments(pass.threads, {layout.parts, plane, 1}, partials,
                     {.counts = moments, .means = moments + plane, .spreads = moments + 2 * plane});
  };
}

Kernel pool_moments_kernel(const PoolMoments& op, const Signature& signature, Context& context) {
  return [pooling = ChannelPooling::of_ranks(signature.inputs[0], op.norm.group_width),
          threads = context.threads](const KernelArgs& args) {
    pool_all_moments(
        threads, pooling, args.in<float>(0),
        {.means = args.out<float>(0), .spreads = args.out<float>(1), .total_count = args.out<float>(2)});
  };
}

HWY_FLATTEN void normalise_block(const RowBlock block, const ChannelPass& pass, const ChannelOperands in,
                                 void* result) {
  if (!block.present && in.other == nullptr) return block.clear_in({result, pass.dtype});
  pass.with_type([&](DType dtype) HWY_ATTR {
    const Input x(in.x, dtype);
    const Input residual(in.other, dtype);
    const Output y(result, dtype);
    for (const Lanes at : vectors(block.channels)) {
      const Normaliser n(block, pass, in, at);
      block.down(at, [&](Lanes here) HWY_ATTR {
        Vec value = block.present ? n.scaled(n(x[here])) : splat(0);
        if (in.other != nullptr) value += residual[here];
        y.set(here, n.rectifies ? hn::IfThenZeroElse(value < splat(0), value) : value);
      });
    }
  });
}

HWY_FLATTEN void sum_block_gradients(const RowBlock block, const ChannelPass& pass, const ChannelOperands in,
                                     Output dgain, Output dbias) {
  pass.with_type([&](DType dtype) HWY_ATTR {
    const Input dy(in.other, dtype);
    const Input x(in.x, dtype);
    for (const Lanes at : vectors(block.channels)) {
      const Normaliser normalise(block, pass, in, at);
      Vec products = splat(0);
      Vec sum = splat(0);
      block.down(at, [&](Lanes here) HWY_ATTR {
        const Vec n = normalise(x[here]);
        const Vec gradient = normalise.passed(dy[here], n);
        products = hn::MulAdd(gradient, n, products);
        sum += gradient;
      });
      dgain.set(at, dgain[at] + products);
      dbias.set(at, dbias[at] + sum);
    }
  });
}

Kernel gradient_sums_kernel(const ChannelGradientSums& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context),
          accumulates = signature.accumulates](const KernelArgs& args) {
    const ChannelLayout& layout = pass.layout;
    const int64_t plane = layout.plane();
    auto* partials = Scratch(args.workspace).take<float>(layout.parts * 2 * plane);
    const auto in = ChannelOperands::from(args, 1, 6);
    pass.for_parts([&](int64_t part) {
      float* own = partials + layout.partial(part, 2);
      clear(own, layout.channels);
      clear(own + plane, layout.channels);
      pass.for_blocks(part, in.present, [&](const RowBlock& block) {
        if (block.present) sum_block_gradients(block, pass, in, own, own + plane);
      });
    });
    auto* sums = args.out<float>(0);
    sum_parts(pass.threads, partials, layout.parts, 2 * plane, sums, /*accumulates=*/false);
    sum_parts(pass.threads, sums, layout.sets, layout.channels, args.out<float>(1), accumulates[1]);
    sum_parts(pass.threads, sums + plane, layout.sets, layout.channels, args.out<float>(2), accumulates[2]);
  };
}

Kernel pool_gradients_kernel(const PoolGradientSums& op, const Signature& signature, Context& context) {
  return [pooling = ChannelPooling::of_ranks(signature.inputs[0], op.norm.group_width),
          dtype = signature.inputs[1].dtype, channels = signature.inputs[1].columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, pooling.groups(), 16 * pooling.terms(), [&](Share share) {
      for (int64_t group = share.begin; group < share.end; ++group) {
        const Input gains = Input(args.inputs[1], dtype) + group * pooling.width % channels;
        const auto gain = [&](int64_t i) {
          float value = 0;
          widen((gains + i).data(), dtype, &value, 1);
          return value;
        };
        pooling.pool_gradients(OneThread(), group, args.in<float>(0), gain, *args.in<float>(2),
                               args.out<float>(0));
      }
    });
  };
}

HWY_FLATTEN void normalise_block_backward(const RowBlock block, const ChannelPass& pass,
                                          const ChannelOperands in, void* result) {
  if (!block.present) return block.clear_in({result, pass.dtype});
  const float* means = in.gradient_means;
  pass.with_type([&](DType dtype) HWY_ATTR {
    const Input dy(in.other, dtype);
    const Input x(in.x, dtype);
    const Output dx(result, dtype);
    for (const Lanes at : vectors(block.channels)) {
      const Normaliser normalise(block, pass, in, at);
      const Vec mean_gn = means ? Input(means + block.statistics)[at] : splat(0);
      const Vec mean_g = means ? Input(means + pass.layout.plane() + block.statistics)[at] : splat(0);
      block.down(at, [&](Lanes here) HWY_ATTR {
        const Vec n = normalise(x[here]);
        const Vec centred = hn::MulSub(normalise.passed(dy[here], n), normalise.gain, mean_g);
        dx.set(here, (means ? hn::NegMulAdd(n, mean_gn, centred) : centred) * normalise.inverse_deviation);
      });
    }
  });
}

template <auto kDoBlock>
void for_all_blocks(const ChannelPass& pass, const ChannelOperands& in, void* result) {
  pass.for_parts([&](int64_t part) {
    pass.for_blocks(part, in.present, [&](const RowBlock& block) { kDoBlock(block, pass, in, result); });
  });
}

Kernel normalise_kernel(const NormaliseChannels& op, const Signature& signature, Context& context) {
  return [pass = ChannelPass(op, signature, context), first = op.place_of_x()](const KernelArgs& args) {
    for_all_blocks<normalise_block>(pass, ChannelOperands::from(args, first, first + 6), args.outputs[0]);
  };
}

Kernel normalise_backward_kernel(const NormaliseChannelsBackward& op, const Signature& signature,
                                 Context& context) {
  return [pass = ChannelPass(op, signature, context)](const KernelArgs& args) {
    auto in = ChannelOperands::from(args, 1, 7);
    in.gradient_means = optional_floats(args, 6);
    for_all_blocks<normalise_block_backward>(pass, in, args.outputs[0]);
  };
}

}  // namespace

void add_channel_norm_kernels(KernelTable<Context>& table) {
  table.add(moments_kernel);
  table.add(pool_moments_kernel);
  table.add(normalise_kernel);
  table.add(gradient_sums_kernel);
  table.add(pool_gradients_kernel);
  table.add(normalise_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
