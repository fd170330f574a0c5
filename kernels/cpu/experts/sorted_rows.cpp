#include <lockstep/kernels/ops/experts/sorted_rows.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/experts/sorted_rows.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/elementwise/gates.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// A kernel that calls `body(args, row)` for each row that is filled.
template <class Body>
Kernel for_filled_rows(const Signature& signature, const Context& context, Body body) {
  const int64_t experts = signature.inputs[0].elements() - 1;
  return [=, width = signature.inputs[1].columns(), threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, args.in<int32_t>(0)[experts], width, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) body(args, row);
    });
  };
}

Kernel spread_rows_kernel(const SpreadRows& /*op*/, const Signature& signature, Context& context) {
  const int64_t bytes = signature.inputs[1].columns() * narrow<int64_t>(size_of(signature.inputs[1].dtype));
  const int64_t chosen = signature.inputs[3].columns();
  return for_filled_rows(signature, context, [=](const KernelArgs& args, int64_t row) {
    std::copy_n(args.in<std::byte>(1) + args.in<int32_t>(2)[row] / chosen * bytes, bytes,
                args.out<std::byte>(0) + row * bytes);
  });
}

void sum_token_rows(Input rows, std::span<const int32_t> places, int64_t width, Output result) {
  for (const Lanes at : vectors(width)) {
    Vec sum = splat(0);
    for (const int32_t row : places) {
      if (row >= 0) sum = sum + (rows + row * width)[at];
    }
    result.set(at, sum);
  }
}

Kernel sum_rows_kernel(const SumRows& /*op*/, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[1].dtype;
  const int64_t width = signature.inputs[1].columns();
  const int64_t chosen = signature.inputs[3].columns();
  return [=, tokens = signature.outputs[0].rows(), threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, tokens, width * chosen, [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) {
        sum_token_rows({args.inputs[1], dtype}, std::span(args.in<int32_t>(3) + token * chosen, chosen),
                       width, Output(args.outputs[0], dtype) + token * width);
      }
    });
  };
}

struct GateAndUp {
  /// The two vectors of a row that hold the gates and ups `at`, if those alternate.
  static std::pair<Lanes, Lanes> interleaved(Lanes at) {
    return {{2 * at.index, 2 * at.remaining}, {2 * at.index + kLanes, 2 * at.remaining - kLanes}};
  }

  HWY_INLINE static GateAndUp read(const GateFormula& formula, Input row, int64_t inner, Lanes at) {
    if (!formula.is_interleaved) return {row[at], (row + inner)[at]};
    const auto [first, second] = interleaved(at);
    float pairs[2 * kLanes];
    store(pairs, row[first]);
    store(pairs + kLanes, second.remaining > 0 ? row[second] : splat(0));
    GateAndUp both{};
    hn::LoadInterleaved2(kFloats, pairs, both.gate, both.up);
    return both;
  }

  HWY_INLINE void write(const GateFormula& formula, Output row, int64_t inner, Lanes at) const {
    if (!formula.is_interleaved) {
      row.set(at, gate);
      return (row + inner).set(at, up);
    }
    const auto [first, second] = interleaved(at);
    float pairs[2 * kLanes];
    hn::StoreInterleaved2(gate, up, kFloats, pairs);
    row.set(first, load(pairs));
    if (second.remaining > 0) row.set(second, load(pairs + kLanes));
  }

  Vec gate;
  Vec up;
};

struct GateResult {
  Vec value;
  GateAndUp slopes;
};

HWY_INLINE GateResult apply_gate(const GateFormula& formula, const GateAndUp& x) {
  const Vec limit = splat(formula.limit);
  const auto gate_is_cut = limit < x.gate;
  const auto up_is_cut = limit < hn::Abs(x.up);
  const Vec g = hn::IfThenElse(gate_is_cut, limit, x.gate);
  const Vec u = hn::IfThenElse(up_is_cut, hn::CopySign(limit, x.up), x.up) + splat(formula.up_offset);
  const Point s = sigmoid(g * splat(formula.sharpness));
  const Point swish = gated(g, {s.value, s.slope * splat(formula.sharpness)});
  return {swish.value * u,
          {hn::IfThenZeroElse(gate_is_cut, swish.slope * u), hn::IfThenZeroElse(up_is_cut, swish.value)}};
}

void gate_row(GateFormula formula, Input x, float weight, int64_t inner, Output y) {
  for (const Lanes at : vectors(inner))
    y.set(at, apply_gate(formula, GateAndUp::read(formula, x, inner, at)).value * splat(weight));
}

/// Returns the weight's gradient.
float gate_row_backward(GateFormula formula, Input x, float weight, Input dy, int64_t inner, Output dx) {
  Vec dweight = splat(0);
  for (const Lanes at : vectors(inner)) {
    const GateResult result = apply_gate(formula, GateAndUp::read(formula, x, inner, at));
    const Vec term = dy[at];
    dweight = hn::MulAdd(term, result.value, dweight);
    const Vec factor = term * splat(weight);
    GateAndUp{factor * result.slopes.gate, factor * result.slopes.up}.write(formula, dx, inner, at);
  }
  return sum_of_lanes(dweight);
}

Kernel expert_gate_kernel(const ExpertGate& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[1].dtype;
  const int64_t inner = signature.outputs[0].columns();
  return for_filled_rows(signature, context, [=](const KernelArgs& args, int64_t row) {
    gate_row(op.formula, Input(args.inputs[1], dtype) + 2 * row * inner, args.in<float>(2)[row], inner,
             Output(args.outputs[0], dtype) + row * inner);
  });
}

Kernel expert_gate_backward_kernel(const ExpertGateBackward& op, const Signature& signature,
                                   Context& context) {
  const DType dtype = signature.inputs[1].dtype;
  const int64_t inner = signature.inputs[3].columns();
  return for_filled_rows(signature, context, [=](const KernelArgs& args, int64_t row) {
    args.out<float>(1)[row] = gate_row_backward(
        op.formula, Input(args.inputs[1], dtype) + 2 * row * inner, args.in<float>(2)[row],
        Input(args.inputs[3], dtype) + row * inner, inner, Output(args.outputs[0], dtype) + 2 * row * inner);
  });
}

}  // namespace

void add_sorted_rows_kernels(KernelTable<Context>& table) {
  table.add(spread_rows_kernel);
  table.add(sum_rows_kernel);
  table.add(expert_gate_kernel);
  table.add(expert_gate_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
