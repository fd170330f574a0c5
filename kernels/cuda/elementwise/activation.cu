#include <lockstep/kernels/cuda/column_strip.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/elementwise/activations.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

namespace lockstep::cuda {
namespace {

// Accesses: reads 1, writes 1.
template <class P>
__global__ void activation_forward(const P* x, P* y, int64_t packs, ActivationKind kind, float leak) {
  const int64_t at = thread_index();
  if (at < packs) y[at] = activated(x[at], kind, leak);
}

template <class P>
__device__ P through_slope(P dy, P x, ActivationKind kind, float leak) {
  Floats<P> gradients = to_floats(dy);
  const Floats<P> values = to_floats(x);
  with_function(kind, leak, [&](auto function) {
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) gradients[i] *= function.slope(values[i]);
  });
  return from_floats<P>(gradients);
}

// Accesses: reads 2, writes 1.
template <class P>
__global__ void activation_backward(const P* dy, const P* x, P* dx, int64_t packs, ActivationKind kind,
                                    float leak) {
  const int64_t at = thread_index();
  if (at < packs) dx[at] = through_slope(dy[at], x[at], kind, leak);
}

// dy, x, dx [rows, width] in packs; sums [gridDim.y, width] in elements.
// Accesses: reads 2, writes 1, narrow 1 (a block's sums).
template <class P>
__global__ void activation_backward_summing(const P* dy, const P* x, P* dx, float* sums, int64_t rows,
                                            int64_t width, ActivationKind kind, float leak) {
  struct Operands {
    P dy, x;
  };
  const ColumnStrip<P> strip(rows, width);
  const auto load = [&](int64_t at) { return at < strip.end ? Operands{dy[at], x[at]} : Operands{}; };
  Floats<P> mine{};
  // The next row's loads are in flight during this one's arithmetic.
  Operands next = load(strip.begin);
#pragma unroll 1
  for (int64_t at = strip.begin; at < strip.end; at += strip.stride) {
    const Operands now = next;
    next = load(at + strip.stride);
    const P result = through_slope(now.dy, now.x, kind, leak);
    dx[at] = result;
    mine = mine + to_floats(result);
  }
  strip.put(mine, sums, /*accumulates=*/false);
}

// x [rows, 2 · width] -> y [rows, width], in packs. A thread makes one pack of y.
// Accesses: reads 2, writes 1.
template <class P>
__global__ void swiglu_forward(const P* x, P* y, int64_t rows, int64_t width, ActivationKind kind) {
  const int64_t at = thread_index();
  if (at >= rows * width) return;
  const int64_t gate_at = 2 * at - at % width;
  y[at] = GateAndUp<P>{x[gate_at], x[gate_at + width]}.gated(kind);
}

// dy [rows, width], x [rows, 2 · width] -> dx like x, in packs. A thread takes one pack of dy.
// Accesses: reads 3, writes 2.
template <class P>
__global__ void swiglu_backward(const P* dy, const P* x, P* dx, int64_t rows, int64_t width,
                                ActivationKind kind) {
  const int64_t at = thread_index();
  if (at >= rows * width) return;
  const int64_t gate_at = 2 * at - at % width;
  const auto [dgate, dup] = GateAndUp<P>{x[gate_at], x[gate_at + width]}.gradients(dy[at], kind);
  dx[gate_at] = dgate;
  dx[gate_at + width] = dup;
}

Kernel make_activation(const Activation& op, const Signature& signature, Context& context) {
  return [kind = op.kind, leak = op.leak, x = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(x.dtype, x.elements(), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      const int64_t packs = x.elements() / P::kSize;
      launch(activation_forward<P>, one_thread_each(packs), context.stream, args.in<P>(0), args.out<P>(0),
             packs, kind, leak);
    });
  };
}

Kernel make_summing_backward(const ActivationBackward& op, const Signature& signature, Context& context) {
  const bool accumulates = signature.accumulates[1];
  return [op, accumulates, x = signature.inputs[1], &context](const KernelArgs& args) {
    const int64_t parts = ColumnSum::gpu_partials(x.rows());
    auto* partials = Scratch(args.workspace).take<float>(parts * x.columns());
    with_pack_type(x.dtype, x.columns(), {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      const int64_t width = x.columns() / P::kSize;
      launch(activation_backward_summing<P>, ColumnStrip<P>::grid(width, parts), context.stream,
             args.in<P>(0), args.in<P>(1), args.out<P>(0), partials, x.rows(), width, op.kind, op.leak);
    });
    sum_partials(partials, parts, x.columns(), args.out<float>(1), accumulates, context.stream);
  };
}

Kernel make_activation_backward(const ActivationBackward& op, const Signature& signature, Context& context) {
  if (op.sums_columns) return make_summing_backward(op, signature, context);
  return [kind = op.kind, leak = op.leak, x = signature.inputs[1], &context](const KernelArgs& args) {
    with_pack_type(x.dtype, x.elements(), {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      const int64_t packs = x.elements() / P::kSize;
      launch(activation_backward<P>, one_thread_each(packs), context.stream, args.in<P>(0), args.in<P>(1),
             args.out<P>(0), packs, kind, leak);
    });
  };
}

Kernel make_swiglu(const SwiGlu& op, const Signature& signature, Context& context) {
  return [kind = op.kind, y = signature.outputs[0], &context](const KernelArgs& args) {
    with_pack_type(y.dtype, y.columns(), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      launch(swiglu_forward<P>, one_thread_each(y.elements() / P::kSize), context.stream, args.in<P>(0),
             args.out<P>(0), y.rows(), y.columns() / P::kSize, kind);
    });
  };
}

Kernel make_swiglu_backward(const SwiGluBackward& op, const Signature& signature, Context& context) {
  return [kind = op.kind, dy = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(
        dy.dtype, dy.columns(), {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
          launch(swiglu_backward<P>, one_thread_each(dy.elements() / P::kSize), context.stream, args.in<P>(0),
                 args.in<P>(1), args.out<P>(0), dy.rows(), dy.columns() / P::kSize, kind);
        });
  };
}

}  // namespace

void add_activation_kernels(KernelTable<Context>& table) {
  table.add(make_activation);
  table.add(make_activation_backward);
  table.add(make_swiglu);
  table.add(make_swiglu_backward);
}

}  // namespace lockstep::cuda
