#include <lockstep/kernels/cpu/elementwise/dropout.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/elementwise/dropout.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kGroup = DropoutSite::kGroup;
constexpr int64_t kRun = kGroupsPerDraw * kGroup;  // elements that one call of draw_masks decides

HWY_FLATTEN void drop_run(DropoutSite site, DropoutCounters counters, int64_t sample, int64_t first, Input x,
                          Output y, int64_t count) {
  DropoutMasks masks = draw_masks(site, counters, sample, first / kGroup, 1);
  // A run that starts inside a group has at most kRun - kGroup elements.
  for (size_t i = 0; first % kGroup != 0 && i + 1 < masks.size(); ++i)
    masks[i] = (masks[i + 1] << kGroup | masks[i]) >> first % kGroup & 0xFF;
  const IntVec lane_bits = splat_int(1) << hn::Iota(kInts, 0);
  const Vec scale = splat(site.scale());
  for (const Lanes at : vectors(count)) {
    int32_t bits = masks[at.index / kGroup] >> at.index % kGroup;
    if constexpr (kLanes > kGroup) bits |= masks[at.index / kGroup + 1] << kGroup;
    const auto kept = hn::RebindMask(kFloats, hn::TestBit(splat_int(bits), lane_bits));
    y.set(at, x[at] * hn::IfThenElseZero(kept, scale));
  }
}

Kernel dropout_kernel(const Dropout& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const Dropout::Window window = op.window_of(signature.inputs[0]);
  const int64_t window_end = window.first + signature.inputs[0].elements();
  // Runs are numbered through the whole batch. None crosses samples, and the window may cut two of them
  // short.
  const int64_t runs_per_sample = ceil_div(window.sample_size, kRun);
  const auto run_of = [&](int64_t element) {
    return element / window.sample_size * runs_per_sample + element % window.sample_size / kRun;
  };
  const int64_t first_run = run_of(window.first);
  const int64_t runs = run_of(window_end - 1) + 1 - first_run;
  return [=, site = op.site, threads = context.threads](const KernelArgs& args) {
    const Input x(args.inputs[0], dtype);
    const Output y(args.outputs[0], dtype);
    in_parallel(threads, runs, kRun, [&](Share share) {
      for (int64_t run = first_run + share.begin; run < first_run + share.end; ++run) {
        const int64_t sample = run / runs_per_sample;
        const int64_t sample_start = sample * window.sample_size;
        const int64_t run_start = sample_start + run % runs_per_sample * kRun;
        const int64_t begin = std::max(run_start, window.first);
        const int64_t end = std::min({run_start + kRun, sample_start + window.sample_size, window_end});
        const int64_t at = begin - window.first;
        drop_run(site, *args.in<DropoutCounters>(1), sample, begin - sample_start, x + at, y + at,
                 end - begin);
      }
    });
  };
}

Kernel packed_dropout_kernel(const PackedDropout& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  const int64_t run = op.width % kGroup == 0 ? kRun : kRun - kGroup;
  return [=, dtype = spec.dtype, rows = spec.elements() / op.width, places = signature.inputs[2].rows(),
          threads = context.threads](const KernelArgs& args) {
    const Input x(args.inputs[0], dtype);
    const Output y(args.outputs[0], dtype);
    in_parallel(threads, rows, op.width, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const int32_t* place = args.in<int32_t>(2) + 2 * std::min(op.first_row + row, places - 1);
        for (int64_t column = 0; column < op.width; column += run) {
          const int64_t at = row * op.width + column;
          drop_run(op.site, *args.in<DropoutCounters>(1), place[0], place[1] * op.width + column, x + at,
                   y + at, std::min(run, op.width - column));
        }
      }
    });
  };
}

}  // namespace

void add_dropout_kernels(KernelTable<Context>& table) {
  table.add(packed_dropout_kernel);
  table.add(dropout_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
