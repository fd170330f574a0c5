#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/elementwise/silu.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>

namespace lockstep::cuda {
namespace {

/// A warp takes a row at a time. There are enough for balanced routing, and they go on if more are filled.
struct FilledRows {
  static Grid grid(const SortedRowsOp& op, int64_t room) {
    return one_thread_each(static_cast<int64_t>(std::ceil(op.usual_share * static_cast<double>(room))) *
                           kWarpSize);
  }

  FilledRows(const Signature& signature, const KernelArgs& args, int64_t packs)
      : count(args.in<int32_t>(0) + (signature.inputs[0].elements() - 1)), packs(narrow<int>(packs)) {}

  template <class Visit>
  __device__ void for_own(Visit visit) const {
    const int64_t warps = int64_t{gridDim.x} * blockDim.x / kWarpSize;
#pragma unroll 1
    for (int64_t row = thread_index() / kWarpSize, end = *count; row < end; row += warps) visit(row);
  }

  __device__ static int lane() { return static_cast<int>(threadIdx.x % kWarpSize); }

  const int32_t* count;
  int packs;  ///< In a row.
};

// Accesses: reads 1, writes 1, narrow 2 (the number of rows, and a row's token).
template <class P>
__global__ void spread_to_rows(FilledRows rows, const P* __restrict__ x, const int32_t* order, int chosen,
                               P* __restrict__ y) {
  rows.for_own([&](int64_t row) {
    const P* from = x + int64_t{order[row] / chosen} * rows.packs;
#pragma unroll 4
    for (int at = FilledRows::lane(); at < rows.packs; at += kWarpSize) y[row * rows.packs + at] = from[at];
  });
}

Kernel make_spread_rows(const SpreadRows& op, const Signature& signature, Context& context) {
  const TensorSpec& y = signature.outputs[0];
  return [=, stream = context.stream](const KernelArgs& args) {
    with_pack_type(y.dtype, y.columns(), {args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      launch(spread_to_rows<P>, FilledRows::grid(op, y.rows()), stream,
             {signature, args, y.columns() / P::kSize}, args.in<P>(1), args.in<int32_t>(2),
             narrow<int>(signature.inputs[3].columns()), args.out<P>(0));
    });
  };
}

// Accesses: reads 1, writes 1, narrow 4 (a token's rows).
template <class P>
__global__ void sum_token_rows(const P* rows, const int32_t* places, int64_t tokens, int chosen, int packs,
                               P* y) {
  constexpr int kInFlight = 4;
  const int64_t token = thread_index() / packs;
  if (token >= tokens) return;
  const int64_t column = thread_index() - token * packs;
  Floats<P> sum = {};
#pragma unroll 1
  for (int first = 0; first < chosen; first += kInFlight) {
    P loaded[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int64_t row = first + i < chosen ? places[token * chosen + first + i] : -1;
      if (row >= 0) loaded[i] = rows[row * packs + column];
    }
#pragma unroll
    for (const P& term : loaded) sum = sum + to_floats(term);
  }
  y[thread_index()] = from_floats<P>(sum);
}

Kernel make_sum_rows(const SumRows& /*op*/, const Signature& signature, Context& context) {
  const int chosen = narrow<int>(signature.inputs[3].columns());
  return [=, y = signature.outputs[0], stream = context.stream](const KernelArgs& args) {
    with_pack_type(y.dtype, y.columns(), {args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      launch(sum_token_rows<P>, one_thread_each(y.elements() / P::kSize), stream, args.in<P>(1),
             args.in<int32_t>(3), y.rows(), chosen, narrow<int>(y.columns() / P::kSize), args.out<P>(0));
    });
  };
}

/// The two packs of a row that make one of the result.
template <class P>
struct GatesAndUps {
  __device__ GatesAndUps(bool is_interleaved, int64_t row, int packs, int at)
      : is_interleaved(is_interleaved),
        first(2 * row * packs + (is_interleaved ? 2 * at : at)),
        second(first + (is_interleaved ? 1 : packs)) {}

  __device__ void read(const P* x) {
    const Floats<P> both[] = {to_floats(x[first]), to_floats(x[second])};
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      gates[i] = is_interleaved ? both[2 * i / P::kSize][2 * i % P::kSize] : both[0][i];
      ups[i] = is_interleaved ? both[(2 * i + 1) / P::kSize][(2 * i + 1) % P::kSize] : both[1][i];
    }
  }

  __device__ void write(P* x) const {
    Floats<P> both[2];
#pragma unroll
    for (int i = 0; i < 2 * P::kSize; ++i) {
      const float alternating = i % 2 == 0 ? gates[i / 2] : ups[i / 2];
      const float in_halves = i < P::kSize ? gates[i % P::kSize] : ups[i % P::kSize];
      both[i / P::kSize][i % P::kSize] = is_interleaved ? alternating : in_halves;
    }
    x[first] = from_floats<P>(both[0]);
    x[second] = from_floats<P>(both[1]);
  }

  bool is_interleaved;
  int64_t first, second;
  Floats<P> gates, ups;
};

struct GatePoint {
  __device__ GatePoint(const GateFormula& formula, float gate, float up) {
    const bool gate_is_cut = gate > formula.limit;
    const bool up_is_cut = fabsf(up) > formula.limit;
    const float g = gate_is_cut ? formula.limit : gate;
    const float u = (up_is_cut ? copysignf(formula.limit, up) : up) + formula.up_offset;
    const float swish = g * sigmoid(formula.sharpness * g);
    value = swish * u;
    gate_slope = gate_is_cut ? 0 : Silu::slope(formula.sharpness * g) * u;
    up_slope = up_is_cut ? 0 : swish;
  }

  float value, gate_slope, up_slope;
};

// Accesses: reads 2, writes 1, narrow 2 (the number of rows, and a row's weight).
template <class P>
__global__ void gate_rows(FilledRows rows, GateFormula formula, const P* __restrict__ x, const float* weights,
                          P* __restrict__ y) {
  rows.for_own([&](int64_t row) {
    const float weight = weights[row];
#pragma unroll 1
    for (int at = FilledRows::lane(); at < rows.packs; at += kWarpSize) {
      GatesAndUps<P> in(formula.is_interleaved, row, rows.packs, at);
      in.read(x);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i)
        in.gates[i] = GatePoint(formula, in.gates[i], in.ups[i]).value * weight;
      y[row * rows.packs + at] = from_floats<P>(in.gates);
    }
  });
}

// Accesses: reads 3, writes 2, narrow 3 (the number of rows, and a row's weight and its gradient).
template <class P>
__global__ void gate_row_gradients(FilledRows rows, GateFormula formula, const P* x, const float* weights,
                                   const P* dy, P* dx, float* dweights) {
  rows.for_own([&](int64_t row) {
    const float weight = weights[row];
    float dweight = 0;
#pragma unroll 1
    for (int at = FilledRows::lane(); at < rows.packs; at += kWarpSize) {
      const Floats<P> terms = to_floats(dy[row * rows.packs + at]);
      GatesAndUps<P> in(formula.is_interleaved, row, rows.packs, at);
      in.read(x);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) {
        const GatePoint point(formula, in.gates[i], in.ups[i]);
        dweight += terms[i] * point.value;
        in.gates[i] = terms[i] * weight * point.gate_slope;
        in.ups[i] = terms[i] * weight * point.up_slope;
      }
      in.write(dx);
    }
    dweight = warp_reduce<Sum>(dweight);
    if (FilledRows::lane() == 0) dweights[row] = dweight;
  });
}

Kernel make_expert_gate(const ExpertGate& op, const Signature& signature, Context& context) {
  const TensorSpec& y = signature.outputs[0];
  return [=, stream = context.stream](const KernelArgs& args) {
    with_pack_type(y.dtype, y.columns(), {args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      launch(gate_rows<P>, FilledRows::grid(op, y.rows()), stream, {signature, args, y.columns() / P::kSize},
             op.formula, args.in<P>(1), args.in<float>(2), args.out<P>(0));
    });
  };
}

Kernel make_expert_gate_backward(const ExpertGateBackward& op, const Signature& signature, Context& context) {
  const TensorSpec& dy = signature.inputs[3];
  return [=, stream = context.stream](const KernelArgs& args) {
    with_pack_type(dy.dtype, dy.columns(), {args.inputs[1], args.inputs[3], args.outputs[0]},
                   [&]<class P>(P) {
                     launch(gate_row_gradients<P>, FilledRows::grid(op, dy.rows()), stream,
                            {signature, args, dy.columns() / P::kSize}, op.formula, args.in<P>(1),
                            args.in<float>(2), args.in<P>(3), args.out<P>(0), args.out<float>(1));
                   });
  };
}

}  // namespace

void add_sorted_rows_kernels(KernelTable<Context>& table) {
  table.add(make_spread_rows);
  table.add(make_sum_rows);
  table.add(make_expert_gate);
  table.add(make_expert_gate_backward);
}

}  // namespace lockstep::cuda
