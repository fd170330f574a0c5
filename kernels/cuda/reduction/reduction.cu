#include <lockstep/kernels/cuda/any_array.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/reduction/reduction.h>

namespace lockstep::cuda {
namespace {

/// Where one launch puts its [parts, outputs] results.
struct ReductionTarget {
  __device__ void put(int64_t index, float total) const {
    y.set(index, accumulates ? y[index] + total / divisor : total / divisor);
  }

  __device__ void put(int64_t first, Octet totals) const {
#pragma unroll
    for (int i = 0; i < kOctet; ++i) totals[i] /= divisor;
    const AnyOutput own = y + first;
    own.set_octet(accumulates ? own.octet(kOctet) + totals : totals, kOctet);
  }

  AnyOutput y;
  float divisor = 1;
  bool accumulates = false;
};

// A block takes one part of one output, which is a range of its terms.
// Accesses: reads 1, writes 0, narrow 46 (tails, strides and misaligned operands, which are branches of the
// same kernel).
template <class Combine>
__global__ void reduce_by_blocks(AnyInput x, ReductionPlan plan, ReductionTarget target) {
  const AnyInput terms = x + plan.kept.offset(blockIdx.x % plan.outputs);
  const int64_t part = blockIdx.x / plan.outputs;
  const int64_t octets = (plan.terms + kOctet - 1) / kOctet;
  const int64_t begin = octets * part / plan.parts * kOctet;
  const int64_t end = min(octets * (part + 1) / plan.parts * kOctet, plan.terms);

  Octet totals = octet_of(Combine::kIdentity);
  for_own_octets(begin, end, [&](int64_t first) {
    const Octet values = terms.octet(plan.reduced, first, end - first, Combine::kIdentity);
#pragma unroll
    for (int i = 0; i < kOctet; ++i) totals[i] = Combine()(totals[i], values[i]);
  });
#pragma unroll
  for (int i = 1; i < kOctet; ++i) totals[0] = Combine()(totals[0], totals[i]);
  const float total = block_reduce<Combine>(totals[0]);
  if (threadIdx.x == 0) target.put(blockIdx.x, total);
}

// A thread takes one part of one output. Parts interleave, so that neighbouring threads read neighbouring
// elements however few outputs there are.
// Accesses: exempt (the fallback for outputs that do not come in runs of eight).
template <class Combine>
__global__ void reduce_by_threads(AnyInput x, ReductionPlan plan, ReductionTarget target) {
  constexpr int kInFlight = 4;
  const int64_t item = thread_index();
  if (item >= plan.parts * plan.outputs) return;
  const AnyInput terms = x + plan.kept.offset(item % plan.outputs);
  float total = Combine::kIdentity;
  for (int64_t first = item / plan.outputs; first < plan.terms; first += kInFlight * plan.parts) {
    float values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t term = first + i * plan.parts;
      values[i] = term < plan.terms ? terms[plan.reduced.offset(term)] : Combine::kIdentity;
    }
    total = Combine()(total, Combine()(Combine()(values[0], values[1]), Combine()(values[2], values[3])));
  }
  target.put(item, total);
}

// The same for an octet of outputs whose terms lie side by side.
// Accesses: reads 2, writes 1, narrow 184 (tails, strides and misaligned operands, which are branches of the
// same kernel).
template <class Combine>
__global__ void reduce_by_octets(AnyInput x, ReductionPlan plan, ReductionTarget target) {
  constexpr int kInFlight = 4;
  const int64_t item = thread_index() * kOctet;
  if (item >= plan.parts * plan.outputs) return;
  const AnyInput terms = x + plan.kept.offset(item % plan.outputs);
  Octet totals = octet_of(Combine::kIdentity);
  for (int64_t first = item / plan.outputs; first < plan.terms; first += kInFlight * plan.parts) {
    Octet values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t term = first + i * plan.parts;
      values[i] = term < plan.terms ? (terms + plan.reduced.offset(term)).octet(kOctet)
                                    : octet_of(Combine::kIdentity);
    }
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      totals[i] = Combine()(
          totals[i], Combine()(Combine()(values[0][i], values[1][i]), Combine()(values[2][i], values[3][i])));
    }
  }
  target.put(item, totals);
}

void launch_reduction(Reduce::Kind kind, AnyInput x, const ReductionPlan& plan, const ReductionTarget& target,
                      cudaStream_t stream) {
  const bool is_sum = kind == Reduce::Kind::sum;
  const int64_t items = plan.parts * plan.outputs;
  if (plan.is_along_terms) {
    const Grid grid{narrow<unsigned>(items), block_threads(plan.terms / plan.parts / kOctet),
                    kBlockReduceBytes};
    launch(is_sum ? reduce_by_blocks<Sum> : reduce_by_blocks<Largest>, grid, stream, x, plan, target);
  } else if (plan.kept.step() == 1 && plan.kept.run() % kOctet == 0) {
    launch(is_sum ? reduce_by_octets<Sum> : reduce_by_octets<Largest>, one_thread_each(items / kOctet),
           stream, x, plan, target);
  } else {
    launch(is_sum ? reduce_by_threads<Sum> : reduce_by_threads<Largest>, one_thread_each(items), stream, x,
           plan, target);
  }
}

Kernel make_reduction(const Reduce& op, const Signature& signature, Context& context) {
  const ReductionPlan plan(signature.inputs[0].shape, op.result.shape, DeviceKind::cuda);
  ReductionPlan of_partials({plan.parts, plan.outputs}, {plan.outputs}, DeviceKind::cuda);
  of_partials.is_along_terms = plan.parts > kWarpSize;
  of_partials.parts = 1;
  return [=, dtype = signature.inputs[0].dtype, accumulates = bool{signature.accumulates[0]},
          &context](const KernelArgs& args) {
    const AnyInput x{args.inputs[0], dtype};
    const ReductionTarget result{{args.outputs[0], op.result.dtype}, op.divisor, accumulates};
    if (plan.parts == 1) return launch_reduction(op.kind, x, plan, result, context.stream);
    auto* partials = Scratch(args.workspace).take<float>(plan.partials());
    launch_reduction(op.kind, x, plan, {{partials, DType::f32}}, context.stream);
    launch_reduction(op.kind, {partials, DType::f32}, of_partials, result, context.stream);
  };
}

}  // namespace

void add_reduction_kernels(KernelTable<Context>& table) {
  table.add(make_reduction);
}

}  // namespace lockstep::cuda
