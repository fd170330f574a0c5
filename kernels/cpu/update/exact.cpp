#include <array>
#include <atomic>
#include <bit>
#include <cstring>

#include <lockstep/kernels/ops/update/exact.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/update/exact.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

Kernel add_in_order_kernel(const AddInOrder& /*op*/, const Signature& signature, Context& context) {
  return [parts = signature.inputs[0].shape[0], count = signature.outputs[0].elements(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, parts, [&](Share share) {
      for (int64_t first = share.begin; first < share.end; first += kShortSum) {
        float* sum = args.out<float>(0) + first;
        for (int64_t part = 0; part < parts; ++part)
          add(sum, args.in<float>(0) + part * count + first, sum, std::min(kShortSum, share.end - first));
      }
    });
  };
}

Kernel checksum_kernel(const Checksum& /*op*/, const Signature& signature, Context& context) {
  return [count = signature.inputs[0].elements(), threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, 1, [&](Share share) HWY_ATTR {
      const auto* words = args.in<uint16_t>(0);
      uint32_t sum = 0;
      auto factor = static_cast<uint32_t>(2 * share.begin + 1);
      for (int64_t i = share.begin; i < share.end; ++i, factor += 2) sum += words[i] * factor;
      std::atomic_ref(*args.out<uint32_t>(0)) += sum;
    });
  };
}

Kernel bin_squares_kernel(const BinSquares& /*op*/, const Signature& signature, Context& context) {
  constexpr int64_t kBlock = BinSquares::kBlock;
  return
      [blocks = signature.inputs[0].elements() / kBlock, threads = context.threads](const KernelArgs& args) {
        std::array<uint64_t, BinSquares::kBins> all{};
        std::memcpy(all.data(), args.outputs[0], sizeof all);
        in_parallel(threads, blocks, kBlock, [&](Share share) HWY_ATTR {
          std::array<uint64_t, BinSquares::kBins> own{};
          for (int64_t block = share.begin; block < share.end; ++block) {
            Vec sum = splat(0);
            for (int64_t i = 0; i < kBlock; i += kLanes) {
              const Vec values = load(args.in<float>(0) + block * kBlock + i);
              sum = hn::MulAdd(values, values, sum);
            }
            const auto bits = std::bit_cast<uint32_t>(sum_of_lanes(sum));
            own[BinSquares::bin_of(bits)] += BinSquares::significand_of(bits);
          }
          for (size_t bin = 0; bin < own.size(); ++bin) std::atomic_ref(all[bin]) += own[bin];
        });
        std::memcpy(args.outputs[0], all.data(), sizeof all);
      };
}

Kernel sum_bins_kernel(const SumBins& /*op*/, const Signature& signature, Context& /*context*/) {
  return [ranks = signature.inputs[0].rows() / BinSquares::kBins](const KernelArgs& args) {
    double total = 0;
    for (int bin = 0; bin < BinSquares::kBins; ++bin)
      total += SumBins::value_of(args.in<uint32_t>(0), ranks, bin);
    *args.out<float>(0) = static_cast<float>(total);
  };
}

}  // namespace

void add_exact_kernels(KernelTable<Context>& table) {
  table.add(add_in_order_kernel);
  table.add(checksum_kernel);
  table.add(bin_squares_kernel);
  table.add(sum_bins_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
