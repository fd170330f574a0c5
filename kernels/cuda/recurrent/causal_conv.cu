#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/elementwise/silu.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/recurrent/causal_conv.h>

namespace lockstep::cuda {
namespace {

/// A thread takes one pack of channels through a run of tokens.
template <class P>
struct ConvRun {
  __device__ ConvRun(const ConvTokens& tokens, int packs, int64_t parts)
      : part(thread_index() / packs), column(thread_index() % packs), packs(packs) {
    begin = static_cast<int>(min(tokens.count * part / parts, int64_t{tokens.count}));
    end = static_cast<int>(min(tokens.count * (part + 1) / parts, int64_t{tokens.count}));
  }

  __device__ int64_t at(int64_t row) const { return row * packs + column; }

  int64_t part, column;
  int packs;
  int begin, end;
};

/// The taps, and the inputs that the run's token sees.
template <class P>
struct ConvWindow {
  __device__ ConvWindow(const ConvRun<P>& run, const Floats<P>* all_taps, const P* x) {
#pragma unroll
    for (int back = 0; back <= kConvTaps; ++back) taps[back] = all_taps[run.at(back)];
#pragma unroll
    for (int back = 0; back < kConvTaps; ++back)
      inputs[back] = back + 1 < kConvTaps && back < run.begin ? x[run.at(run.begin - 1 - back)] : P{};
  }

  /// Moves on to the token, and returns its sum.
  __device__ Floats<P> take(const ConvTokens& tokens, int token, P input) {
    Floats<P> sum = taps[kConvTaps];
#pragma unroll
    for (int back = kConvTaps - 1; back >= 0; --back) {
      inputs[back] = back == 0 ? input : tokens.sees(token, back) ? inputs[back > 0 ? back - 1 : 0] : P{};
      const Floats<P> values = to_floats(inputs[back]);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sum[i] += taps[back][i] * values[i];
    }
    return sum;
  }

  Floats<P> taps[kConvTaps + 1];
  P inputs[kConvTaps];
};

// Accesses: reads 2, writes 1, narrow 16 (the tokens' positions).
template <class P>
__global__ void convolve_causally(ConvTokens tokens, int packs, int64_t parts, const P* __restrict__ x,
                                  const Floats<P>* taps, P* __restrict__ y) {
  const ConvRun<P> run(tokens, packs, parts);
  if (run.begin == run.end) return;
  ConvWindow<P> window(run, taps, x);
#pragma unroll 2
  for (int token = run.begin; token < run.end; ++token) {
    Floats<P> sum = window.take(tokens, token, x[run.at(token)]);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sum[i] = Silu::value(sum[i]);
    y[run.at(token)] = from_floats<P>(sum);
  }
}

// Accesses: reads 3, writes 2, narrow 8 (the tokens' positions).
template <class P>
__global__ void causal_sum_gradients(ConvTokens tokens, int packs, int64_t parts, const P* __restrict__ x,
                                     const Floats<P>* taps, const P* __restrict__ dy,
                                     Floats<P>* __restrict__ dsum, Floats<P>* partials) {
  const ConvRun<P> run(tokens, packs, parts);
  if (run.begin == run.end) return;
  ConvWindow<P> window(run, taps, x);
  Floats<P> dtaps[kConvTaps + 1] = {};
#pragma unroll 1
  for (int token = run.begin; token < run.end; ++token) {
    Floats<P> terms = to_floats(dy[run.at(token)]);
    const Floats<P> sum = window.take(tokens, token, x[run.at(token)]);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) terms[i] *= Silu::slope(sum[i]);
    dsum[run.at(token)] = terms;
    dtaps[kConvTaps] = dtaps[kConvTaps] + terms;
#pragma unroll
    for (int back = 0; back < kConvTaps; ++back) {
      const Floats<P> values = to_floats(window.inputs[back]);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) dtaps[back][i] += terms[i] * values[i];
    }
  }
#pragma unroll
  for (int back = 0; back <= kConvTaps; ++back)
    partials[run.at(run.part * (kConvTaps + 1) + back)] = dtaps[back];
}

// Accesses: reads 2, writes 1, narrow 4 (the tokens' positions).
template <class P>
__global__ void causal_input_gradients(ConvTokens tokens, int packs, const Floats<P>* taps,
                                       const Floats<P>* dsum, P* dx) {
  const auto token = static_cast<int>(thread_index() / packs);
  if (token >= tokens.count) return;
  Floats<P> sum = {};
#pragma unroll
  for (int back = 0; back < kConvTaps; ++back) {
    if (!tokens.sees(token + back, back)) continue;
    const Floats<P> tap = taps[thread_index() + int64_t{back - token} * packs];
    const Floats<P> terms = dsum[thread_index() + int64_t{back} * packs];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sum[i] += tap[i] * terms[i];
  }
  dx[thread_index()] = from_floats<P>(sum);
}

Kernel make_causal_conv(const CausalConv& /*op*/, const Signature& signature, Context& context) {
  const int64_t parts = ceil_div(signature.inputs[0].rows(), 16);
  return [parts, x = signature.inputs[0], stream = context.stream](const KernelArgs& args) {
    with_pack_type(x.dtype, x.columns(), {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      const int packs = narrow<int>(x.columns() / P::kSize);
      launch(convolve_causally<P>, one_thread_each(parts * packs), stream, {x, args, 2}, packs, parts,
             args.in<P>(0), args.in<Floats<P>>(1), args.out<P>(0));
    });
  };
}

Kernel make_causal_conv_backward(const CausalConvBackward& /*op*/, const Signature& signature,
                                 Context& context) {
  const TensorSpec& x = signature.inputs[0];
  const int64_t taps = signature.inputs[1].elements();
  const int64_t parts = CausalConvBackward::parts(x.rows());
  return [=, accumulates = signature.accumulates[1], stream = context.stream](const KernelArgs& args) {
    const ConvTokens tokens(x, args, 3);
    Scratch scratch(args.workspace);
    auto* dsum = scratch.take<float>(x.elements());
    auto* partials = scratch.take<float>(parts * taps);
    with_pack_type(x.dtype, x.columns(), {args.inputs[0], args.inputs[1], args.inputs[2], args.outputs[0]},
                   [&]<class P>(P) {
                     const int packs = narrow<int>(x.columns() / P::kSize);
                     auto* terms = reinterpret_cast<Floats<P>*>(dsum);
                     launch(causal_sum_gradients<P>, one_thread_each(parts * packs), stream, tokens, packs,
                            parts, args.in<P>(0), args.in<Floats<P>>(1), args.in<P>(2), terms,
                            reinterpret_cast<Floats<P>*>(partials));
                     launch(causal_input_gradients<P>, one_thread_each(x.rows() * packs), stream, tokens,
                            packs, args.in<Floats<P>>(1), terms, args.out<P>(0));
                   });
    sum_partials(partials, parts, taps, args.out<float>(1), accumulates, stream);
  };
}

}  // namespace

void add_causal_conv_kernels(KernelTable<Context>& table) {
  table.add(make_causal_conv);
  table.add(make_causal_conv_backward);
}

}  // namespace lockstep::cuda
