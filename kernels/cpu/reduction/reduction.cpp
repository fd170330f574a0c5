#include <cmath>

#include <lockstep/kernels/ops/reduction/reduction.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/reduction/reduction.cpp"
#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <lockstep/kernels/cpu/chunks.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Short stretches of terms are combined in FP32 lanes, and their results in float64.
class Reduction {
 public:
  Reduction(const Reduce& op, const Signature& signature, int threads)
      : plan_(signature.inputs[0].shape, op.result.shape, DeviceKind::cpu),
        is_sum_(op.kind == Reduce::Kind::sum),
        divisor_(op.divisor),
        x_type_(signature.inputs[0].dtype),
        y_type_(op.result.dtype),
        accumulates_(signature.accumulates[0]),
        threads_(threads) {}

  void operator()(const KernelArgs& args) const {
    const Input x(args.inputs[0], x_type_);
    const Output y(args.outputs[0], y_type_);
    auto* partials = Scratch(args.workspace).take<double>(plan_.partials());
    // Threads share out parts times outputs, and each goes through its own in chunks.
    in_parallel(threads_, plan_.parts * plan_.outputs, plan_.terms / plan_.parts, [&](Share share) {
      for (int64_t item = share.begin; item < share.end;) {
        const int64_t first = item % plan_.outputs;
        const int64_t count = std::min({kChunk, share.end - item, plan_.outputs - first});
        double totals[kChunk];
        reduce_part(x, item / plan_.outputs, first, count, plan_.parts == 1 ? totals : partials + item);
        if (plan_.parts == 1) finish(totals, y + first, count);
        item += count;
      }
    });
    if (plan_.parts == 1) return;
    in_parallel(threads_, plan_.outputs, plan_.parts, [&](Share share) {
      for (int64_t part = 1; part < plan_.parts; ++part) {
        for (int64_t i = share.begin; i < share.end; ++i) {
          partials[i] = combine(partials[i], partials[part * plan_.outputs + i]);
        }
      }
      for (int64_t first = share.begin; first < share.end; first += kChunk) {
        finish(partials + first, y + first, std::min(kChunk, share.end - first));
      }
    });
  }

 private:
  float identity() const { return is_sum_ ? 0 : -INFINITY; }
  HWY_INLINE Vec combine(Vec a, Vec b) const { return is_sum_ ? a + b : larger(a, b); }

  double combine(double a, double b) const {
    if (is_sum_) return a + b;
    return a > b || std::isnan(a) ? a : b;
  }

  /// One part of the `count` outputs from `first` on.
  void reduce_part(Input x, int64_t part, int64_t first, int64_t count, double* totals) const {
    const int64_t begin = plan_.terms * part / plan_.parts;
    const int64_t end = plan_.terms * (part + 1) / plan_.parts;
    if (!plan_.is_along_terms) return across_outputs(x, begin, end, first, count, totals);
    for (int64_t i = 0; i < count; ++i) totals[i] = along_terms(x + plan_.kept.offset(first + i), begin, end);
  }

  double along_terms(Input x, int64_t begin, int64_t end) const {
    constexpr int64_t kStretch = std::min(kChunk, kShortSum);
    double total = identity();
    for (int64_t first = begin; first < end; first += kStretch) {
      const int64_t count = std::min(kStretch, end - first);
      float buffer[kChunk];
      const Input terms(read_chunk(x, plan_.reduced, first, count, buffer));
      Vec lanes = splat(identity());
      for (const Lanes at : vectors(count)) lanes = combine(lanes, at.padded(terms[at], identity()));
      store(buffer, lanes);
      for (int64_t lane = 0; lane < kLanes; ++lane) total = combine(total, buffer[lane]);
    }
    return total;
  }

  void across_outputs(Input x, int64_t begin, int64_t end, int64_t first, int64_t count,
                      double* totals) const {
    constexpr int64_t kStretch = 64;
    std::fill_n(totals, count, identity());
    for (int64_t start = begin; start < end; start += kStretch) {
      float stretch[kChunk];
      std::fill_n(stretch, round_up(count, kLanes), identity());
      for (int64_t term = start; term < std::min(start + kStretch, end); ++term) {
        float buffer[kChunk];
        const Input terms(read_chunk(x + plan_.reduced.offset(term), plan_.kept, first, count, buffer));
        for (const Lanes at : vectors(count)) {
          store(stretch + at.index, combine(load(stretch + at.index), terms[at]));
        }
      }
      for (int64_t i = 0; i < count; ++i) totals[i] = combine(totals[i], stretch[i]);
    }
  }

  void finish(const double* totals, Output y, int64_t count) const {
    float results[kChunk];
    for (int64_t i = 0; i < count; ++i) results[i] = static_cast<float>(totals[i] / divisor_);
    accumulates_ ? add(y, results, y, count) : copy(results, y, count);
  }

  ReductionPlan plan_;
  bool is_sum_;
  double divisor_;
  DType x_type_;
  DType y_type_;
  bool accumulates_;
  int threads_;
};

Kernel reduction_kernel(const Reduce& op, const Signature& signature, Context& context) {
  return Reduction(op, signature, context.threads);
}

}  // namespace

void add_reduction_kernels(KernelTable<Context>& table) {
  table.add(reduction_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
