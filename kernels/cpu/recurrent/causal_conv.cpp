#include <lockstep/kernels/ops/recurrent/causal_conv.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/recurrent/causal_conv.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/elementwise/gates.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// One token's convolution.
struct ConvRow {
  ConvRow(const ConvTokens& tokens, const KernelArgs& args, const TensorSpec& spec, int token)
      : channels(spec.columns()),
        x(Input(args.inputs[0], spec.dtype) + token * channels),
        taps(args.in<float>(1)) {
    while (seen < kConvTaps && tokens.sees(token, seen)) ++seen;
  }

  HWY_INLINE Point at(Lanes lanes) const {
    Vec sum = (taps + kConvTaps * channels)[lanes];
    for (int back = 0; back < seen; ++back)
      sum = hn::MulAdd((taps + back * channels)[lanes], (x + -back * channels)[lanes], sum);
    return gated(sum, sigmoid(sum));
  }

  void forward(Output y) const {
    for (const Lanes lanes : vectors(channels)) y.set(lanes, at(lanes).value);
  }

  /// Gives the sum's gradient, and adds to the taps'.
  void backward(Input dy, Output dsum, Output dtaps) const {
    for (const Lanes lanes : vectors(channels)) {
      const Vec term = dy[lanes] * at(lanes).slope;
      dsum.set(lanes, term);
      const auto add_to = [&](int tap, Vec values) HWY_ATTR {
        const Output sums = dtaps + tap * channels;
        sums.set(lanes, sums[lanes] + values);
      };
      add_to(kConvTaps, term);
      for (int back = 0; back < seen; ++back) add_to(back, term * (x + -back * channels)[lanes]);
    }
  }

  int64_t channels;
  Input x;
  Input taps;
  int seen = 0;
};

void gather_input_gradient(const ConvTokens& tokens, int token, Input taps, Input dsum, int64_t channels,
                           Output dx) {
  int readers = 0;
  while (readers < kConvTaps && tokens.sees(token + readers, readers)) ++readers;
  for (const Lanes at : vectors(channels)) {
    Vec sum = splat(0);
    for (int back = 0; back < readers; ++back)
      sum = hn::MulAdd((taps + back * channels)[at], (dsum + (token + back) * channels)[at], sum);
    dx.set(at, sum);
  }
}

Kernel causal_conv_kernel(const CausalConv& /*op*/, const Signature& signature, Context& context) {
  return [x = signature.inputs[0], threads = context.threads](const KernelArgs& args) {
    const ConvTokens tokens(x, args, 2);
    in_parallel(threads, tokens.count, x.columns(), [&](Share share) {
      for (auto token = static_cast<int>(share.begin); token < share.end; ++token)
        ConvRow(tokens, args, x, token).forward(Output(args.outputs[0], x.dtype) + token * x.columns());
    });
  };
}

Kernel causal_conv_backward_kernel(const CausalConvBackward& /*op*/, const Signature& signature,
                                   Context& context) {
  const TensorSpec& x = signature.inputs[0];
  const int64_t channels = x.columns();
  const int64_t taps = signature.inputs[1].elements();
  const int64_t parts = CausalConvBackward::parts(x.rows());
  return [=, accumulates = signature.accumulates[1], threads = context.threads](const KernelArgs& args) {
    const ConvTokens tokens(x, args, 3);
    Scratch scratch(args.workspace);
    auto* dsum = scratch.take<float>(x.elements());
    auto* sums = scratch.take<float>(parts * taps);
    in_parallel(threads, parts, x.elements() / parts, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        clear(sums + part * taps, taps);
        for (int64_t token = tokens.count * part / parts; token < tokens.count * (part + 1) / parts;
             ++token) {
          ConvRow(tokens, args, x, static_cast<int>(token))
              .backward(Input(args.inputs[2], x.dtype) + token * channels, dsum + token * channels,
                        sums + part * taps);
        }
      }
    });
    sum_parts(threads, sums, parts, taps, args.out<float>(1), accumulates);
    in_parallel(threads, tokens.count, channels, [&](Share share) {
      for (auto token = static_cast<int>(share.begin); token < share.end; ++token) {
        gather_input_gradient(tokens, token, args.in<float>(1), dsum, channels,
                              Output(args.outputs[0], x.dtype) + token * channels);
      }
    });
  };
}

}  // namespace

void add_causal_conv_kernels(KernelTable<Context>& table) {
  table.add(causal_conv_kernel);
  table.add(causal_conv_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
