#include <cmath>

#include <lockstep/kernels/ops/reduction/softmax.h>
#include <lockstep/kernels/ops/vocabulary/accuracy.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/reduction/softmax.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

template <class Term>
HWY_INLINE float sum_of_row(int64_t columns, const Term& term) {
  double total = 0;
  for (int64_t first = 0; first < columns; first += kShortSum) {
    Vec sum = splat(0);
    for (const Lanes at : vectors(first, std::min(first + kShortSum, columns))) sum += at.padded(term(at), 0);
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(total);
}

void softmax_row(Input x, Output y, int64_t columns, bool is_log) {
  // Max may lose a NaN, but the sum keeps it.
  Vec largest = splat(kLowestLogit);
  for (const Lanes at : vectors(columns)) largest = hn::Max(largest, at.padded(x[at], kLowestLogit));
  largest = hn::MaxOfLanes(kFloats, largest);
  const float sum = sum_of_row(columns, [&](Lanes at) HWY_ATTR { return exp(x[at] - largest); });
  const Vec normaliser = splat(is_log ? std::log(sum) : 1 / sum);
  for (const Lanes at : vectors(columns)) {
    const Vec shifted = x[at] - largest;
    y.set(at, is_log ? shifted - normaliser : exp(shifted) * normaliser);
  }
}

void softmax_backward_row(Input dy, Input y, Output dx, int64_t columns, bool is_log) {
  const Vec sum =
      splat(sum_of_row(columns, [&](Lanes at) HWY_ATTR { return is_log ? dy[at] : dy[at] * y[at]; }));
  for (const Lanes at : vectors(columns))
    dx.set(at, is_log ? dy[at] - exp(y[at]) * sum : y[at] * (dy[at] - sum));
}

int32_t argmax_of_row(Input x, int64_t columns) {
  int64_t best = 0;
  float largest = kLowestLogit;
  for (const Lanes at : vectors(columns)) {
    const Vec values = x[at];
    if (hn::AllTrue(kFloats, values <= splat(largest))) continue;
    float lanes[kLanes];
    store(lanes, values);
    for (int64_t lane = 0; lane < at.count(); ++lane) {
      if (!outranks(lanes[lane], largest)) continue;
      largest = lanes[lane];
      best = at.index + lane;
    }
  }
  return static_cast<int32_t>(best);
}

/// A kernel that calls `row(args, its index, its first element)` for each row of `spec`.
template <class Row>
Kernel row_by_row(const TensorSpec& spec, const Context& context, Row row) {
  return
      [row, rows = spec.rows(), columns = spec.columns(), threads = context.threads](const KernelArgs& args) {
        in_parallel(threads, rows, columns, [&](Share share) {
          for (int64_t index = share.begin; index < share.end; ++index) row(args, index, index * columns);
        });
      };
}

Kernel softmax_kernel(const Softmax& op, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  return row_by_row(x, context, [x, is_log = op.is_log](const KernelArgs& args, int64_t, int64_t first) {
    softmax_row(Input(args.inputs[0], x.dtype) + first, Output(args.outputs[0], x.dtype) + first, x.columns(),
                is_log);
  });
}

Kernel softmax_backward_kernel(const SoftmaxBackward& op, const Signature& signature, Context& context) {
  const TensorSpec& y = signature.inputs[1];
  return row_by_row(y, context, [y, is_log = op.is_log](const KernelArgs& args, int64_t, int64_t first) {
    softmax_backward_row(Input(args.inputs[0], y.dtype) + first, Input(args.inputs[1], y.dtype) + first,
                         Output(args.outputs[0], y.dtype) + first, y.columns(), is_log);
  });
}

Kernel argmax_kernel(const ArgMax& /*op*/, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  return row_by_row(x, context, [x](const KernelArgs& args, int64_t row, int64_t first) {
    args.out<int32_t>(0)[row] = argmax_of_row(Input(args.inputs[0], x.dtype) + first, x.columns());
  });
}

Kernel one_hot_kernel(const OneHot& op, const Signature& signature, Context& context) {
  return row_by_row(signature.outputs[0], context,
                    [classes = op.classes](const KernelArgs& args, int64_t row, int64_t first) {
                      float* y = args.out<float>(0) + first;
                      clear(y, classes);
                      if (const int32_t index = args.in<int32_t>(0)[row]; index >= 0 && index < classes)
                        y[index] = 1;
                    });
}

}  // namespace

void add_softmax_kernels(KernelTable<Context>& table) {
  table.add(softmax_kernel);
  table.add(softmax_backward_kernel);
  table.add(argmax_kernel);
  table.add(one_hot_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
