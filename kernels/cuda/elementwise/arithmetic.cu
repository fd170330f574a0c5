#include <lockstep/kernels/cuda/any_array.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/elementwise/chain.h>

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

constexpr int kChainThreads = 128;

struct ChainCall {
  struct Source {
    AnyInput array;
    Walk walk;
    int home;
  };

  Source sources[Chain::kMostInputs];
  ChainStep steps[Chain::kMostSteps];
  void* outputs[Chain::kMostOutputs];
  int source_count, step_count;
  int64_t elements;
};
static_assert(sizeof(ChainCall) <= 4096, "the most that a kernel's arguments can take");

/// A thread's registers. They are in shared memory, which unlike real registers can be indexed.
struct ChainRegisters {
  using Half = Pack<float>;

  __device__ Half& half(int index, int which) const {
    return shared_memory<Half>()[(2 * index + which) * kChainThreads + static_cast<int>(threadIdx.x)];
  }

  __device__ Octet operator[](int index) const {
    const Half low = half(index, 0);
    const Half high = half(index, 1);
    return {{low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]}};
  }

  __device__ void set(int index, Octet values) const {
    half(index, 0) = {{values[0], values[1], values[2], values[3]}};
    half(index, 1) = {{values[4], values[5], values[6], values[7]}};
  }
};

// A thread takes one octet through all the steps.
// Accesses: reads 1, writes 1, narrow 117 (tails, strides and misaligned operands, which are branches of the
// same kernel).
__global__ void run_chain(const __grid_constant__ ChainCall call) {
  const int64_t first = thread_index() * kOctet;
  const int64_t remaining = call.elements - first;
  if (remaining <= 0) return;
  const ChainRegisters registers;
#pragma unroll 1
  for (int i = 0; i < call.source_count; ++i) {
    const ChainCall::Source& source = call.sources[i];
    if (source.home >= 0) registers.set(source.home, source.array.octet(source.walk, first, remaining));
  }
  const auto read = [&](const ChainStep::Operand& operand) {
    using Kind = ChainStep::Operand::Kind;
    if (operand.kind == Kind::vector) return registers[operand.index];
    return octet_of(operand.kind == Kind::scalar ? call.sources[operand.index].array[0] : operand.number);
  };
#pragma unroll 1
  for (int i = 0; i < call.step_count; ++i) {
    const ChainStep& step = call.steps[i];
    Octet values =
        evaluate(step.formula, read(step.operands[0]), read(step.operands[1]), read(step.operands[2]));
    if (step.output >= 0)
      (AnyOutput{call.outputs[step.output], step.dtype} + first).set_octet(values, remaining);
    if (step.dtype == DType::bf16) values = to_floats(from_floats<Pack<__nv_bfloat16>>(values));
    if (step.dtype == DType::f16) values = to_floats(from_floats<Pack<__half>>(values));
    registers.set(step.result, values);
  }
}

Kernel make_chain(const Chain& chain, const Signature& signature, Context& context) {
  ChainCall prepared{.source_count = narrow<int>(chain.sources.size()),
                     .step_count = narrow<int>(chain.steps.size()),
                     .elements = signature.outputs[0].elements()};
  std::ranges::copy(chain.steps, prepared.steps);
  std::ranges::transform(chain.sources, prepared.sources, [](const Chain::Source& source) {
    return ChainCall::Source{{nullptr, source.spec.dtype}, source.walk, source.home};
  });
  const int64_t blocks =
      std::max<int64_t>(ceil_div<int64_t>(prepared.elements, int64_t{kChainThreads} * kOctet), 1);
  const Grid grid{narrow<unsigned>(blocks), kChainThreads, sizeof(Octet) * kChainThreads * chain.registers};
  return [=, &context](const KernelArgs& args) {
    ChainCall call = prepared;
    for (size_t i = 0; i < args.inputs.size(); ++i) call.sources[i].array.data = args.inputs[i];
    std::ranges::copy(args.outputs, call.outputs);
    launch(run_chain, grid, context.stream, call);
  };
}

Kernel make_arithmetic(const Elementwise& op, const Signature& signature, Context& context) {
  return make_chain(Chain::of(op, signature), signature, context);
}

}  // namespace

void add_arithmetic_kernels(KernelTable<Context>& table) {
  table.add(make_arithmetic);
  table.add(make_chain);
}

}  // namespace lockstep::cuda
