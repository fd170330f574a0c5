#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/update/update.h>

namespace lockstep::cuda {
namespace {

// x [packs] -> partials [gridDim.x].
// Accesses: reads 1, writes 0, narrow 1 (a block's sums).
template <class F>
__global__ void sum_squares(const F* x, float* partials, int64_t packs) {
  float total = 0;
  for_strided<4>(x, thread_index(), packs, int64_t{gridDim.x} * blockDim.x, [&](F values) {
    float of_pack = 0;
#pragma unroll
    for (int i = 0; i < F::kSize; ++i) of_pack += values[i] * values[i];
    total += of_pack;
  });
  total = block_reduce<Sum>(total);
  if (threadIdx.x == 0) partials[blockIdx.x] = total;
}

// Accesses: exempt (it is one thread).
__global__ void revise_state(const float* totals, const float* sum_of_squares, const float* learning_rate,
                             const UpdateLimits* limits, UpdateState* state, UpdateRules rules) {
  decide_update(*state, rules, totals[0], totals[1], *sum_of_squares, *learning_rate,
                limits != nullptr ? *limits : UpdateLimits());
}

/// AdamWOptions in FP32. The complements are taken before rounding: 1 - 0.999F is wrong in the fifth digit.
struct Coefficients {
  explicit Coefficients(const AdamWOptions& options)
      : beta1(static_cast<float>(options.beta1)),
        beta2(static_cast<float>(options.beta2)),
        one_less_beta1(static_cast<float>(1 - options.beta1)),
        one_less_beta2(static_cast<float>(1 - options.beta2)),
        epsilon(options.epsilon),
        weight_decay(options.decay_of_weight()),
        pull(options.decay_in_gradient()) {}

  float beta1, beta2, one_less_beta1, one_less_beta2, epsilon, weight_decay, pull;
};

// Every array is [packs]. P is a pack of the working copy, which may be absent.
// Accesses: reads 4, writes 3, narrow 6 (the step's state, and a 16-bit copy that is 2 of an element's 30
// bytes).
template <class P>
__global__ void adamw(const Floats<P>* gradient, const UpdateState* state, Floats<P>* weight,
                      Floats<P>* first_moment, Floats<P>* second_moment, P* working, int64_t packs,
                      Coefficients c) {
  const int64_t at = thread_index();
  const UpdateState step = *state;
  if (at >= packs || step.skip != 0) return;
  const Floats<P> gradients = gradient[at];
  Floats<P> w = weight[at];
  Floats<P> m = first_moment[at];
  Floats<P> v = second_moment[at];
  const float decay = 1 - step.learning_rate * c.weight_decay;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const float g = gradients[i] * step.gradient_factor + c.pull * w[i];
    m[i] = c.beta1 * m[i] + c.one_less_beta1 * g;
    v[i] = c.beta2 * v[i] + c.one_less_beta2 * g * g;
    w[i] = w[i] * decay - step.step_size * m[i] / (sqrtf(v[i]) * step.second_correction + c.epsilon);
  }
  weight[at] = w;
  first_moment[at] = m;
  second_moment[at] = v;
  if (working != nullptr) working[at] = from_floats<P>(w);
}

Kernel make_sum_squares(const SumSquares& /*op*/, const Signature& signature, Context& context) {
  const int64_t count = signature.inputs[0].elements();
  const int64_t parts = SumSquares::gpu_partials(count);
  const Grid grid{narrow<unsigned>(parts), block_threads(count), kBlockReduceBytes};
  const bool accumulates = signature.accumulates[0];
  return [=, &context](const KernelArgs& args) {
    auto* partials = Scratch(args.workspace).take<float>(parts);
    with_pack_type<float>(count, {args.inputs[0]}, [&]<class F>(F) {
      launch(sum_squares<F>, grid, context.stream, args.in<F>(0), partials, count / F::kSize);
    });
    sum_partials(partials, parts, /*width=*/1, args.out<float>(0), accumulates, context.stream);
  };
}

Kernel make_decide_update(const DecideUpdate& op, const Signature& /*signature*/, Context& context) {
  return [rules = op.rules, &context](const KernelArgs& args) {
    launch(revise_state, {1, 1}, context.stream, args.in<float>(0), args.in<float>(1), args.in<float>(2),
           args.inputs.size() > 3 ? args.in<UpdateLimits>(3) : nullptr, args.out<UpdateState>(0), rules);
  };
}

Kernel make_adamw(const AdamW& op, const Signature& signature, Context& context) {
  return [op, count = signature.inputs[0].elements(), &context](const KernelArgs& args) {
    void* working = op.working != DType::f32 ? args.outputs[3] : nullptr;
    const Addresses operands{args.inputs[0], args.outputs[0], args.outputs[1], args.outputs[2], working};
    with_pack_type<float>(count, operands, [&]<class F>(F) {
      with_element_type(op.working, [&]<class T>(T) {
        using P = Pack<T, F::kSize>;
        const int64_t packs = count / F::kSize;
        launch(adamw<P>, one_thread_each(packs), context.stream, args.in<F>(0), args.in<UpdateState>(1),
               args.out<F>(0), args.out<F>(1), args.out<F>(2), static_cast<P*>(working), packs,
               Coefficients(op.options));
      });
    });
  };
}

// x, y [packs], which are the elements from `first` on.
// Accesses: reads 1, writes 1, narrow 1 (the step).
template <class P>
__global__ void round_stochastically(const Floats<P>* x, const int32_t* step, P* y, int64_t packs,
                                     uint64_t key, int64_t first) {
  constexpr int kGroup = RoundStochastically::kGroup;
  const int64_t at = thread_index();
  if (at >= packs) return;
  Floats<P> values = x[at];
  const int64_t element = first + at * P::kSize;
  const Words4 draw = RoundStochastically::draw(key, element / kGroup, *step);
  const uint64_t low = uint64_t{draw.word[1]} << 32 | draw.word[0];
  const uint64_t high = uint64_t{draw.word[3]} << 32 | draw.word[2];
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    const int place = P::kSize == kGroup ? i : static_cast<int>((element + i) % kGroup);
    const auto noise =
        static_cast<uint32_t>((place < kGroup / 2 ? low : high) >> (16 * (place % (kGroup / 2))));
    values[i] = __uint_as_float(RoundStochastically::rounded(__float_as_uint(values[i]), noise));
  }
  y[at] = from_floats<P>(values);
}

Kernel make_stochastic_rounding(const RoundStochastically& op, const Signature& signature, Context& context) {
  return [op, count = signature.inputs[0].elements(), &context](const KernelArgs& args) {
    with_pack_type<__nv_bfloat16>(count, {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      launch(round_stochastically<P>, one_thread_each(count / P::kSize), context.stream,
             args.in<Floats<P>>(0), args.in<int32_t>(1), args.out<P>(0), count / P::kSize, op.key, op.first);
    });
  };
}

}  // namespace

void add_update_kernels(KernelTable<Context>& table) {
  table.add(make_sum_squares);
  table.add(make_decide_update);
  table.add(make_adamw);
  table.add(make_stochastic_rounding);
}

}  // namespace lockstep::cuda
