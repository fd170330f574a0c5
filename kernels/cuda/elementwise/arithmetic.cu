#include <lockstep/kernels/cuda/any_array.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>

namespace lockstep::cuda {
namespace {

__device__ float sign_of(float x) {
  return fabsf(x) > 0 ? copysignf(1, x) : x;
}

__device__ Octet evaluate(Formula formula, Octet as, Octet bs, Octet cs) {
  const auto each = [&](auto function) {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) as[i] = function(as[i], bs[i], cs[i]);
    return as;
  };
  switch (formula) {
    case Formula::copy:
      break;
    case Formula::add:
      return as + bs;
    case Formula::subtract:
      return each([](float a, float b, float) { return a - b; });
    case Formula::multiply:
      return each([](float a, float b, float) { return a * b; });
    case Formula::divide:
      return each([](float a, float b, float) { return a / b; });
    case Formula::maximum:
      return each([](float a, float b, float) { return Largest()(a, b); });
    case Formula::minimum:
      return each([](float a, float b, float) { return -Largest()(-a, -b); });
    case Formula::greater:
      return each([](float a, float b, float) { return a > b ? 1.0F : 0.0F; });
    case Formula::equal:
      return each([](float a, float b, float) { return a == b ? 1.0F : 0.0F; });
    case Formula::if_else:
      return each([](float a, float b, float c) { return a == 0 ? c : b; });
    case Formula::abs:
      return each([](float a, float, float) { return fabsf(a); });
    case Formula::sign:
      return each([](float a, float, float) { return sign_of(a); });
    case Formula::sqrt:
      return each([](float a, float, float) { return sqrtf(a); });
    case Formula::exp:
      return each([](float a, float, float) { return expf(a); });
    case Formula::expm1:
      return each([](float a, float, float) { return expm1f(a); });
    case Formula::log:
      return each([](float a, float, float) { return logf(a); });
    case Formula::softplus:
      return each([](float a, float, float) { return (a < 0 ? 0 : a) + log1pf(expf(-fabsf(a))); });
    case Formula::divisor_gradient:
      return each([](float a, float b, float c) { return -a * (b / c / c); });
    case Formula::maximum_gradient:
      return each([](float a, float b, float c) { return b < c ? 0 : (b == c ? a / 2 : a); });
    case Formula::abs_gradient:
      return each([](float a, float b, float) { return a * sign_of(b); });
    case Formula::sqrt_gradient:
      return each([](float a, float b, float) { return a / (2 * sqrtf(b)); });
    case Formula::exp_gradient:
      return each([](float a, float b, float) { return a * expf(b); });
    case Formula::softplus_gradient:
      return each([](float a, float b, float) {
        const float tail = expf(-fabsf(b));
        return a * __fdividef(b < 0 ? tail : 1, 1 + tail);
      });
  }
  return as;
}

/// An operand: an array, or without one a number.
struct FormulaSource {
  __device__ Octet octet(int64_t first, int64_t remaining) const {
    return array.data == nullptr ? octet_of(number) : array.octet(walk, first, remaining);
  }

  AnyInput array{};
  Walk walk;
  float number = 0;
};

// A thread makes one octet of y.
// Accesses: reads 3, writes 1, narrow 117 (tails, strides and misaligned operands, which are branches of the
// same kernel).
__global__ void evaluate_octets(Formula formula, FormulaSource a, FormulaSource b, FormulaSource c,
                                AnyOutput y, int64_t count) {
  const int64_t first = thread_index() * kOctet;
  const int64_t remaining = count - first;
  if (remaining <= 0) return;
  (y + first).set_octet(
      evaluate(formula, a.octet(first, remaining), b.octet(first, remaining), c.octet(first, remaining)),
      remaining);
}

Kernel make_arithmetic(const Elementwise& op, const Signature& signature, Context& context) {
  const TensorSpec& result = signature.outputs[0];
  std::array<FormulaSource, Elementwise::kMostOperands> prepared;
  std::vector<size_t> slot_of_input;
  for (size_t slot = 0; slot < op.slots.size(); ++slot) {
    if (const std::optional<float> number = op.slots[slot].number) {
      prepared[slot].number = *number;
    } else {
      const TensorSpec& spec = signature.inputs[slot_of_input.size()];
      prepared[slot] = {{nullptr, spec.dtype}, Walk::broadcasting(spec.shape, result.shape)};
      slot_of_input.push_back(slot);
    }
  }
  return [=, formula = op.formula, dtype = result.dtype, count = result.elements(),
          &context](const KernelArgs& args) {
    auto sources = prepared;
    for (size_t i = 0; i < args.inputs.size(); ++i) sources[slot_of_input[i]].array.data = args.inputs[i];
    launch(evaluate_octets, one_thread_each(ceil_div(count, kOctet)), context.stream, formula, sources[0],
           sources[1], sources[2], {args.outputs[0], dtype}, count);
  };
}

}  // namespace

void add_arithmetic_kernels(KernelTable<Context>& table) {
  table.add(make_arithmetic);
}

}  // namespace lockstep::cuda
