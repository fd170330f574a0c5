#include <array>

#include <lockstep/kernels/ops/elementwise/arithmetic.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/elementwise/arithmetic.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/chunks.h>
#include <lockstep/kernels/cpu/elementwise/elementary.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vec sign_of(Vec x) {
  return hn::IfThenElse(splat(0) < hn::Abs(x), hn::CopySign(splat(1), x), x);
}

HWY_INLINE Vec evaluate(Formula formula, Vec a, Vec b, Vec c) {
  switch (formula) {
    case Formula::copy:
      break;
    case Formula::add:
      return a + b;
    case Formula::subtract:
      return a - b;
    case Formula::multiply:
      return a * b;
    case Formula::divide:
      return a / b;
    case Formula::maximum:
      return larger(a, b);
    case Formula::minimum:
      return hn::Neg(larger(hn::Neg(a), hn::Neg(b)));
    case Formula::greater:
      return hn::IfThenElseZero(b < a, splat(1));
    case Formula::equal:
      return hn::IfThenElseZero(a == b, splat(1));
    case Formula::if_else:
      return hn::IfThenElse(a == splat(0), c, b);
    case Formula::abs:
      return hn::Abs(a);
    case Formula::sign:
      return sign_of(a);
    case Formula::sqrt:
      return hn::Sqrt(a);
    case Formula::exp:
      return elementary::exp(a);
    case Formula::expm1:
      return elementary::expm1(a);
    case Formula::log:
      return elementary::log(a);
    case Formula::softplus:
      return elementary::softplus(a);
    case Formula::divisor_gradient:
      return hn::Neg(a) * (b / c / c);
    case Formula::maximum_gradient:
      return hn::IfThenZeroElse(b < c, hn::IfThenElse(b == c, a * splat(0.5F), a));
    case Formula::abs_gradient:
      return a * sign_of(b);
    case Formula::sqrt_gradient:
      return a / (splat(2) * hn::Sqrt(b));
    case Formula::exp_gradient:
      return a * elementary::exp(b);
    case Formula::softplus_gradient:
      return a * elementary::sigmoid(b);
  }
  return a;
}

/// An operand: an input, or without one a number. Those that the formula lacks are zeros.
struct Source {
  bool is_uniform() const { return !input || (walk.axes == 1 && walk.step() == 0); }

  std::optional<size_t> input;
  DType dtype = DType::f32;
  Walk walk;
  float number = 0;
};

using Sources = std::array<Source, Elementwise::kMostOperands>;

void evaluate_share(Formula formula, const Sources& sources, const KernelArgs& args, Output y, Share share) {
  float buffers[Elementwise::kMostOperands][kChunk];
  const float* values[Elementwise::kMostOperands] = {};
  for (int64_t first = share.begin; first < share.end; first += kChunk) {
    const int64_t count = std::min(kChunk, share.end - first);
    for (size_t i = 0; i < sources.size(); ++i) {
      const Source& source = sources[i];
      if (source.is_uniform() && first > share.begin) continue;
      if (source.input) {
        values[i] =
            read_chunk({args.inputs[*source.input], source.dtype}, source.walk, first, count, buffers[i]);
      } else {
        std::fill_n(buffers[i], count, source.number);
        values[i] = buffers[i];
      }
    }
    const Input a(values[0]);
    const Input b(values[1]);
    const Input c(values[2]);
    float unrounded[kChunk];
    const Output result = y + first;
    const Output floats(y.dtype() == DType::f32 ? static_cast<float*>(result.data()) : unrounded);
    for (const Lanes at : vectors(count)) floats.set(at, evaluate(formula, a[at], b[at], c[at]));
    if (y.dtype() != DType::f32) round_to(unrounded, result.data(), y.dtype(), count);
  }
}

Kernel arithmetic_kernel(const Elementwise& op, const Signature& signature, Context& context) {
  const TensorSpec& result = signature.outputs[0];
  Sources sources;
  for (size_t slot = 0, input = 0; slot < op.slots.size(); ++slot) {
    if (const std::optional<float> number = op.slots[slot].number) {
      sources[slot].number = *number;
    } else {
      const TensorSpec& spec = signature.inputs[input];
      sources[slot] = {input++, spec.dtype, Walk::broadcasting(spec.shape, result.shape)};
    }
  }
  return [sources, formula = op.formula, dtype = result.dtype, count = result.elements(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, 1, [&](Share share) {
      evaluate_share(formula, sources, args, Output(args.outputs[0], dtype), share);
    });
  };
}

}  // namespace

void add_arithmetic_kernels(KernelTable<Context>& table) {
  table.add(arithmetic_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
