#include <bit>
#include <cfloat>

#include <lockstep/kernels/ops/update/update.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/update/update.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

double sum_squares(Input x, int64_t begin, int64_t end) {
  double total = 0;
  for (; begin < end; begin += kShortSum) {
    Vec sum = splat(0);
    for (const Lanes at : vectors(begin, std::min(begin + kShortSum, end))) {
      const Vec values = x[at];
      sum = hn::MulAdd(values, values, sum);
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

Kernel sum_squares_kernel(const SumSquares& /*op*/, const Signature& signature, Context& context) {
  const SumParts parts = SumParts::of_elements(signature.inputs[0].elements());
  const bool accumulates = signature.accumulates[0];
  return [=, threads = context.threads](const KernelArgs& args) {
    auto* sums = Scratch(args.workspace).take<double>(parts.count());
    in_parallel(threads, parts.count(), parts.end(0), [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        sums[part] = sum_squares(args.in<float>(0), parts.begin(part), parts.end(part));
      }
    });
    double total = accumulates ? *args.out<float>(0) : 0;
    for (int64_t part = 0; part < parts.count(); ++part) total += sums[part];
    *args.out<float>(0) = static_cast<float>(total);
  };
}

Kernel decide_update_kernel(const DecideUpdate& op, const Signature& /*signature*/, Context& /*context*/) {
  return [rules = op.rules](const KernelArgs& args) {
    const auto* totals = args.in<float>(0);
    decide_update(*args.out<UpdateState>(0), rules, totals[0], totals[1], *args.in<float>(1),
                  *args.in<float>(2), args.inputs.size() > 3 ? *args.in<UpdateLimits>(3) : UpdateLimits());
  };
}

/// The moments of a weight that gets no gradient decay into denormals, which are slow, and stay there.
HWY_INLINE Vec flush_denormals(Vec x) {
  return hn::IfThenZeroElse(hn::Abs(x) < splat(FLT_MIN), x);
}

void adamw(const AdamW& op, const UpdateState state, const KernelArgs& args, Share share) {
  const Input gradients = args.in<float>(0);
  const Output weights = args.out<float>(0);
  const Output first_moments = args.out<float>(1);
  const Output second_moments = args.out<float>(2);
  const bool has_working_copy = op.working != DType::f32;
  const Output working = has_working_copy ? Output(args.outputs[3], op.working) : weights;

  const Vec beta1 = splat(static_cast<float>(op.options.beta1));
  const Vec beta2 = splat(static_cast<float>(op.options.beta2));
  const Vec rest1 = splat(static_cast<float>(1 - op.options.beta1));
  const Vec rest2 = splat(static_cast<float>(1 - op.options.beta2));
  const Vec epsilon = splat(op.options.epsilon);
  const Vec decay = splat(1 - state.learning_rate * op.options.decay_of_weight());
  const Vec pull = splat(op.options.decay_in_gradient());
  for (const Lanes at : vectors(share.begin, share.end)) {
    const Vec old_weight = weights[at];
    const Vec g = hn::MulAdd(pull, old_weight, gradients[at] * splat(state.gradient_factor));
    const Vec m = flush_denormals(hn::MulAdd(beta1, first_moments[at], rest1 * g));
    const Vec v = flush_denormals(hn::MulAdd(beta2, second_moments[at], rest2 * g * g));
    const Vec direction = m / hn::MulAdd(hn::Sqrt(v), splat(state.second_correction), epsilon);
    const Vec weight = hn::NegMulAdd(splat(state.step_size), direction, old_weight * decay);
    first_moments.set(at, m);
    second_moments.set(at, v);
    weights.set(at, weight);
    if (has_working_copy) working.set(at, weight);
  }
}

Kernel adamw_kernel(const AdamW& op, const Signature& signature, Context& context) {
  return [op, count = signature.inputs[0].elements(), threads = context.threads](const KernelArgs& args) {
    const UpdateState& state = *args.in<UpdateState>(1);
    if (state.skip != 0) return;
    in_parallel(threads, count, 4, [&](Share share) { adamw(op, state, args, share); });
  };
}

Kernel stochastic_rounding_kernel(const RoundStochastically& op, const Signature& signature,
                                  Context& context) {
  constexpr int64_t kGroup = RoundStochastically::kGroup;
  return [op, groups = signature.inputs[0].elements() / kGroup,
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, groups, 4 * kGroup, [&](Share share) {
      for (int64_t group = share.begin; group < share.end; ++group) {
        const Words4 noise =
            RoundStochastically::draw(op.key, op.first / kGroup + group, *args.in<int32_t>(1));
        float values[kGroup];
        for (int64_t i = 0; i < kGroup; ++i) {
          values[i] = std::bit_cast<float>(RoundStochastically::rounded(
              args.in<uint32_t>(0)[group * kGroup + i], noise.word[i / 2] >> (i % 2 * 16)));
        }
        copy(values, Output(args.outputs[0], DType::bf16) + group * kGroup, kGroup);
      }
    });
  };
}

}  // namespace

void add_update_kernels(KernelTable<Context>& table) {
  table.add(sum_squares_kernel);
  table.add(decide_update_kernel);
  table.add(adamw_kernel);
  table.add(stochastic_rounding_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
