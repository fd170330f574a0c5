#include <lockstep/kernels/ops/elementwise/activation.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/elementwise/activation.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/elementwise/elementary.h>
#include <lockstep/kernels/cpu/elementwise/gates.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// The standard normal distribution function, within 7.5e-8 (Abramowitz and Stegun, 26.2.17).
HWY_INLINE Point normal_cdf(Vec x) {
  const Vec density = splat(0.398942280F) * exp(splat(-0.5F) * x * x);
  const Vec t = splat(1) / polynomial(hn::Abs(x), 1.0F, 0.2316419F);
  const Vec tail =
      density * t * polynomial(t, 0.319381530F, -0.356563782F, 1.781477937F, -1.821255978F, 1.330274429F);
  return {hn::IfThenElse(x < splat(0), tail, splat(1) - tail), density};
}

/// (1 + tanh(u)) / 2, which is sigmoid(2u), for u = sqrt(2 / pi) (x + 0.044715 x³).
HWY_INLINE Point tanh_cdf(Vec x) {
  constexpr float kLinear = 1.595769122F;
  constexpr float kCubic = kLinear * 0.044715F;
  const Point gate = sigmoid(x * polynomial(x * x, kLinear, kCubic));
  return {gate.value, gate.slope * polynomial(x * x, kLinear, 3 * kCubic)};
}

/// tanh(softplus(x)), which is n / (n + 2) for n = e^x (e^x + 2). Above 20 it is 1, and n would overflow.
HWY_INLINE Point mish_gate(Vec x) {
  const auto is_flat = splat(20) < x;
  const Vec e = elementary::exp(hn::IfThenElse(is_flat, splat(20), x));
  const Vec n = e * (e + splat(2));
  const Vec inverse = splat(1) / (n + splat(2));
  return {hn::IfThenElse(is_flat, splat(1), n * inverse),
          hn::IfThenZeroElse(is_flat, splat(4) * e * (e + splat(1)) * inverse * inverse)};
}

/// The derivative of the sigmoid, in a form that does not cancel far from 0.
HWY_INLINE Vec sigmoid_slope(Vec x) {
  const Vec lower = elementary::sigmoid(hn::Neg(hn::Abs(x)));
  return lower * (splat(1) - lower);
}

HWY_INLINE Point activation(ActivationKind kind, Vec x, float leak = 0) {
  switch (kind) {
    case ActivationKind::gelu_tanh:
      return gated(x, tanh_cdf(x));
    case ActivationKind::gelu_erf:
      return gated(x, normal_cdf(x));
    case ActivationKind::silu:
      return gated(x, sigmoid(x));
    case ActivationKind::mish:
      return gated(x, mish_gate(x));
    case ActivationKind::sigmoid:
      return {elementary::sigmoid(x), sigmoid_slope(x)};
    case ActivationKind::tanh:
      return {elementary::tanh(x), splat(4) * sigmoid_slope(x + x)};
    case ActivationKind::leaky_relu: {
      const Vec slope = hn::IfThenElse(splat(0) < x, splat(1), splat(leak));
      return {x * slope, slope};
    }
    case ActivationKind::relu:
      break;
  }
  const auto off = x <= splat(0);  // not Max, which can lose a NaN
  return {hn::IfThenZeroElse(off, x), hn::IfThenZeroElse(off, splat(1))};
}

Kernel activation_kernel(const Activation& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t count = signature.inputs[0].elements();
  return [=, kind = op.kind, leak = op.leak, threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, 1, [&](Share share) HWY_ATTR {
      const Input x(args.inputs[0], dtype);
      const Output y(args.outputs[0], dtype);
      for (const Lanes at : vectors(share.begin, share.end)) y.set(at, activation(kind, x[at], leak).value);
    });
  };
}

void through_slope(const ActivationBackward& op, const KernelArgs& args, DType dtype, int64_t begin,
                   int64_t end) {
  const ActivationKind kind = op.kind;
  const float leak = op.leak;
  const Input dy(args.inputs[0], dtype);
  const Input x(args.inputs[1], dtype);
  const Output dx(args.outputs[0], dtype);
  for (const Lanes at : vectors(begin, end)) dx.set(at, dy[at] * activation(kind, x[at], leak).slope);
}

/// Each row of dx is added to the sum while it is still in the cache.
Kernel summing_backward_kernel(const ActivationBackward& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t columns = signature.inputs[0].columns();
  const SumParts parts = SumParts::of_rows(signature.inputs[0].rows());
  const bool accumulates = signature.accumulates[1];
  return [=, threads = context.threads](const KernelArgs& args) {
    const Input dx(args.outputs[0], dtype);
    auto* sums = Scratch(args.workspace).take<float>(parts.count() * columns);
    in_parallel(threads, parts.count(), parts.end(0) * columns, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        float* sum = sums + part * columns;
        clear(sum, columns);
        for (int64_t row = parts.begin(part), end = parts.end(part); row < end; ++row) {
          through_slope(op, args, dtype, row * columns, (row + 1) * columns);
          add(sum, dx + row * columns, sum, columns);
        }
      }
    });
    sum_parts(threads, sums, parts.count(), columns, args.out<float>(1), accumulates);
  };
}

Kernel activation_backward_kernel(const ActivationBackward& op, const Signature& signature,
                                  Context& context) {
  if (op.sums_columns) return summing_backward_kernel(op, signature, context);
  const DType dtype = signature.inputs[0].dtype;
  const int64_t count = signature.inputs[0].elements();
  return [=, threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, 1,
                [&](Share share) { through_slope(op, args, dtype, share.begin, share.end); });
  };
}

void swiglu_row(ActivationKind kind, Input gate, Output y, int64_t columns) {
  const Input up = gate + columns;
  for (const Lanes at : vectors(columns)) y.set(at, activation(kind, gate[at], kUsualLeak).value * up[at]);
}

void swiglu_backward_row(ActivationKind kind, Input dy, Input gate, Output dgate, int64_t columns) {
  const Input up = gate + columns;
  const Output dup = dgate + columns;
  for (const Lanes at : vectors(columns)) {
    const Vec gradient = dy[at];
    const Point f = activation(kind, gate[at], kUsualLeak);
    dgate.set(at, gradient * up[at] * f.slope);
    dup.set(at, gradient * f.value);
  }
}

Kernel swiglu_kernel(const SwiGlu& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.outputs[0];
  return [kind = op.kind, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    const Input x(args.inputs[0], dtype);
    const Output y(args.outputs[0], dtype);
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        swiglu_row(kind, x + 2 * row * columns, y + row * columns, columns);
      }
    });
  };
}

Kernel swiglu_backward_kernel(const SwiGluBackward& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  return [kind = op.kind, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    const Input dy(args.inputs[0], dtype);
    const Input x(args.inputs[1], dtype);
    const Output dx(args.outputs[0], dtype);
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        swiglu_backward_row(kind, dy + row * columns, x + 2 * row * columns, dx + 2 * row * columns, columns);
      }
    });
  };
}

}  // namespace

void add_activation_kernels(KernelTable<Context>& table) {
  table.add(activation_kernel);
  table.add(activation_backward_kernel);
  table.add(swiglu_kernel);
  table.add(swiglu_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
