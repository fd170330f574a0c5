#include <cmath>

#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/vocabulary/cross_entropy.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

struct RowStats {
  float log_sum_exp;
  float target_logit;
};

/// What to subtract from terms so that their exponentials cannot overflow. Subtracting an infinity would
/// make NaNs.
float shift_for(float largest) {
  return std::isfinite(largest) ? largest : 0;
}

float log_sum_exp(Input logits, int64_t count) {
  Vec largest = splat(-HUGE_VALF);
  for (const Lanes at : vectors(count)) largest = hn::Max(largest, at.padded(logits[at], -HUGE_VALF));
  const float shift = shift_for(hn::GetLane(hn::MaxOfLanes(kFloats, largest)));

  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kShortSum) {
    Vec sum = splat(0);
    for (const Lanes at : vectors(begin, std::min(begin + kShortSum, count))) {
      sum += at.padded(exp(logits[at] - splat(shift)), 0);
    }
    total += sum_of_lanes(sum);
  }
  return static_cast<float>(shift + std::log(total));
}

RowStats measure_logits(Input logits, int32_t target, VocabularyShard shard) {
  RowStats stats{log_sum_exp(logits, shard.count), 0};
  const int64_t place = int64_t{target} - shard.first;
  if (place >= 0 && place < shard.count) copy(logits + place, &stats.target_logit, 1);
  return stats;
}

Kernel logit_stats_kernel(const LogitStats& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  return [shard = op.shard, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Input logits = Input(args.inputs[0], dtype) + row * columns;
        args.out<RowStats>(0)[row] = measure_logits(logits, args.in<int32_t>(1)[row], shard);
      }
    });
  };
}

Kernel token_loss_kernel(const TokenLoss& /*op*/, const Signature& signature, Context& /*context*/) {
  const int64_t shards = signature.inputs[0].shape[0];
  const int64_t rows = signature.inputs[0].shape[1];
  const bool accumulates = signature.accumulates[1];
  return [=](const KernelArgs& args) {
    double loss = accumulates ? *args.out<float>(1) : 0;
    for (int64_t row = 0; row < rows; ++row) {
      const RowStats* stats = args.in<RowStats>(0) + row;
      float largest = -HUGE_VALF;
      for (int64_t shard = 0; shard < shards; ++shard)
        largest = std::max(largest, stats[shard * rows].log_sum_exp);
      const double shift = shift_for(largest);

      double total = 0;
      double target_logit = 0;
      for (int64_t shard = 0; shard < shards; ++shard) {
        total += std::exp(stats[shard * rows].log_sum_exp - shift);
        target_logit += stats[shard * rows].target_logit;
      }
      const double lse = shift + std::log(total);
      args.out<float>(0)[row] = static_cast<float>(lse);
      if (args.in<int32_t>(1)[row] >= 0) loss += lse - target_logit;
    }
    *args.out<float>(1) = static_cast<float>(loss);
  };
}

void logit_gradient_row(Input logits, float lse, int32_t target, float dloss, Output gradient,
                        VocabularyShard shard, int64_t columns) {
  if (target < 0) return clear(gradient, columns);
  IntVec token = hn::Iota(kInts, shard.first);
  for (const Lanes at : vectors(shard.count)) {
    const Vec one_hot = hn::IfThenElseZero(hn::RebindMask(kFloats, token == splat_int(target)), splat(1));
    gradient.set(at, (exp(logits[at] - splat(lse)) - one_hot) * splat(dloss));
    token += splat_int(kLanes);
  }
  clear(gradient + shard.count, columns - shard.count);
}

Kernel logit_gradient_kernel(const LogitGradient& op, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  return
      [shard = op.shard, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
       step = signature.inputs[3].elements() > 1 ? 1 : 0, threads = context.threads](const KernelArgs& args) {
        in_parallel(threads, rows, columns, [&](Share share) {
          for (int64_t row = share.begin; row < share.end; ++row) {
            logit_gradient_row(Input(args.inputs[0], dtype) + row * columns, args.in<float>(1)[row],
                               args.in<int32_t>(2)[row], args.in<float>(3)[row * step],
                               Output(args.outputs[0], dtype) + row * columns, shard, columns);
          }
        });
      };
}

/// A row is still in the cache when its gradient is made.
Kernel stats_and_gradient_kernel(const LogitStatsAndGradient& op, const Signature& signature,
                                 Context& context) {
  const TensorSpec& spec = signature.inputs[0];
  return [shard = op.shard, dtype = spec.dtype, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, rows, columns, [&](Share share) {
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Input logits = Input(args.inputs[0], dtype) + row * columns;
        const int32_t target = args.in<int32_t>(1)[row];
        const RowStats stats = measure_logits(logits, target, shard);
        args.out<RowStats>(0)[row] = stats;
        logit_gradient_row(logits, stats.log_sum_exp, target, *args.in<float>(2),
                           Output(args.outputs[1], dtype) + row * columns, shard, columns);
      }
    });
  };
}

}  // namespace

void add_cross_entropy_kernels(KernelTable<Context>& table) {
  table.add(logit_stats_kernel);
  table.add(token_loss_kernel);
  table.add(logit_gradient_kernel);
  table.add(stats_and_gradient_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
