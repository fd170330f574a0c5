#include <cmath>

#include <lockstep/kernels/ops/norm/norm.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/norm/norm.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

struct RowStats {
  float mean;
  float inverse_deviation;
};

RowStats measure_row(const Norm& op, Input x, int64_t columns) {
  float mean = 0;
  if (op.kind == NormKind::layer) {
    Vec sum = splat(0);
    for (const Lanes at : vectors(columns)) sum += x[at];
    mean = sum_of_lanes(sum) / static_cast<float>(columns);
  }
  // A pass of its own, because E[x²] - E[x]² cancels when the mean is large.
  Vec squares = splat(0);
  for (const Lanes at : vectors(columns)) {
    const Vec centred = at.padded(x[at] - splat(mean), 0);
    squares = hn::MulAdd(centred, centred, squares);
  }
  return {mean, 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(columns) + op.epsilon)};
}

HWY_INLINE Vec normalise(Vec x, RowStats stats) {
  return (x - splat(stats.mean)) * splat(stats.inverse_deviation);
}

void norm_row(const Norm& op, const KernelArgs& args, DType dtype, int64_t row, int64_t columns) {
  const int64_t start = row * columns;
  Input x = Input(args.inputs[0], dtype) + start;
  if (op.adds_residual) {
    const Output sum = Output(args.outputs[2], dtype) + start;
    add(x, Input(args.inputs[1], dtype) + start, sum, columns);
    x = sum;
  }
  const RowStats stats = measure_row(op, x, columns);
  args.out<RowStats>(1)[row] = stats;

  const Input gain(args.inputs[op.gain_index()], dtype);
  const Vec offset = splat(op.gain_offset);
  const Output y = Output(args.outputs[0], dtype) + start;
  if (op.kind == NormKind::layer) {
    const Input bias(args.inputs[op.gain_index() + 1], dtype);
    for (const Lanes at : vectors(columns))
      y.set(at, hn::MulAdd(normalise(x[at], stats), gain[at] + offset, bias[at]));
  } else {
    for (const Lanes at : vectors(columns)) y.set(at, normalise(x[at], stats) * (gain[at] + offset));
  }
}

Kernel norm_kernel(const Norm& op, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  return [op, dtype = x.dtype, rows = x.rows(), columns = x.columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) norm_row(op, args, dtype, row, columns);
    });
  };
}

/// With n the normalised row and g = dy · gain: dx = (g - mean(g) - n mean(g n)) / deviation, where RMS norm
/// has no mean(g). Adds the row's terms to `dgain` and `dbias`.
void norm_backward_row(const NormBackward& op, const KernelArgs& args, DType dtype, int64_t row,
                       int64_t columns, Output dgain, Output dbias) {
  const int64_t start = row * columns;
  const Input dy = Input(args.inputs[0], dtype) + start;
  const Input x = Input(args.inputs[1], dtype) + start;
  const Input gain(args.inputs[2], dtype);
  const RowStats stats = args.in<RowStats>(3)[row];
  const Vec offset = splat(op.gain_offset);
  const bool centres = op.kind == NormKind::layer;

  Vec sum_g = splat(0);
  Vec sum_gn = splat(0);
  for (const Lanes at : vectors(columns)) {
    const Vec gradient = dy[at];
    const Vec n = normalise(x[at], stats);
    const Vec g = gradient * (gain[at] + offset);
    sum_g += g;
    sum_gn = hn::MulAdd(g, n, sum_gn);
    dgain.set(at, hn::MulAdd(gradient, n, dgain[at]));
    if (centres) dbias.set(at, dbias[at] + gradient);
  }
  const Vec mean_g = splat(centres ? sum_of_lanes(sum_g) / static_cast<float>(columns) : 0);
  const Vec mean_gn = splat(sum_of_lanes(sum_gn) / static_cast<float>(columns));

  const bool has_dsum = args.inputs.size() == 5;
  const Input dsum = has_dsum ? Input(args.inputs[4], dtype) + start : dy;
  const Output dx = Output(args.outputs[0], dtype) + start;
  for (const Lanes at : vectors(columns)) {
    const Vec projected =
        hn::NegMulAdd(normalise(x[at], stats), mean_gn, hn::MulSub(dy[at], gain[at] + offset, mean_g));
    dx.set(at, hn::MulAdd(projected, splat(stats.inverse_deviation), has_dsum ? dsum[at] : splat(0)));
  }
}

Kernel norm_backward_kernel(const NormBackward& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t columns = signature.inputs[0].columns();
  const SumParts parts = SumParts::of_rows(signature.inputs[0].rows());
  return [=, accumulates = signature.accumulates, threads = context.threads](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    auto* dgains = scratch.take<float>(parts.count() * columns);
    auto* dbiases = scratch.take<float>(parts.count() * columns);
    auto* totals = op.sums_columns ? scratch.take<float>(parts.count() * columns) : nullptr;
    const Input dx(args.outputs[0], dtype);
    in_parallel(threads, parts.count(), parts.end(0) * columns, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        float* dgain = dgains + part * columns;
        float* dbias = dbiases + part * columns;
        float* total = op.sums_columns ? totals + part * columns : nullptr;
        clear(dgain, columns);
        clear(dbias, columns);
        if (op.sums_columns) clear(total, columns);
        for (int64_t row = parts.begin(part), end = parts.end(part); row < end; ++row) {
          norm_backward_row(op, args, dtype, row, columns, dgain, dbias);
          if (op.sums_columns) add(total, dx + row * columns, total, columns);
        }
      }
    });
    sum_parts(threads, dgains, parts.count(), columns, args.out<float>(1), accumulates[1]);
    if (op.kind == NormKind::layer) {
      sum_parts(threads, dbiases, parts.count(), columns, args.out<float>(2), accumulates[2]);
    }
    if (op.sums_columns) {
      sum_parts(threads, totals, parts.count(), columns, static_cast<float*>(args.outputs.back()),
                accumulates.back());
    }
  };
}

}  // namespace

void add_norm_kernels(KernelTable<Context>& table) {
  table.add(norm_kernel);
  table.add(norm_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
