#include <array>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/core/base/error.h>
#include <lockstep/kernels/cpu/matmul/product_unit.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>

namespace lockstep {

// The data sheets' peaks times 0.65 for products and 0.8 for memory and links. Flash attention has
// the rates published for FlashAttention 2 at 1,024 tokens, which uses the same instructions. None has been
// measured.
std::span<const Hardware> Hardware::gpus() {
  constexpr size_t kGiB = size_t{1} << 30;
  constexpr Target kHopper{.kind = DeviceKind::cuda, .compute_capability = 90};
  constexpr Target kAmpere{.kind = DeviceKind::cuda, .compute_capability = 80};
  static constexpr std::array kGpus{
      Hardware{"h100", kHopper, 78 * kGiB, 640e12, 44e12, 2680e9, 360e9, 40e9, 2e-6, 3e-6, 220e12},
      Hardware{"h200", kHopper, 139 * kGiB, 640e12, 44e12, 3840e9, 360e9, 40e9, 2e-6, 3e-6, 220e12},
      Hardware{"a100", kAmpere, 78 * kGiB, 200e12, 13e12, 1630e9, 240e9, 20e9, 2e-6, 3e-6, 130e12},
  };
  return kGpus;
}

// A Zen 3 core with AVX2, on 10 Gb/s Ethernet. The 16-bit types are converted to FP32 on the way, unless this
// host has arithmetic for BF16. What that gains is a guess.
Hardware Hardware::cpu(int threads, size_t memory_bytes) {
  Hardware host{"cpu",
                {DeviceKind::cpu, threads},
                memory_bytes,
                45e9 * threads,
                55e9 * threads,
                std::min(10e9 * threads, 100e9),
                3e9,
                1e9,
                1e-6,
                20e-6};
  if (cpu::has_native_bf16())
    host.bf16_flops = host.fp32_flops * (cpu::native_bf16_unit() == cpu::ProductUnit::amx ? 4 : 1.5);
  return host;
}

double Hardware::product_seconds(const Instruction& kernel, const Cost& cost) const {
  constexpr double kTiledShare = 0.4;  // of the FP32 products' rate
  if (cost.flops == 0) return 0;
  if (dynamic_cast<const GroupedProduct*>(kernel.op.get()) != nullptr) {
    const DType dtype = kernel.signature.inputs[1].dtype;
    const bool is_on_gpu = target.kind == DeviceKind::cuda;
    return cost.flops / (!is_on_gpu            ? flops_in(dtype)
                         : dtype == DType::f32 ? kTiledShare * fp32_flops
                                               : flash_flops);
  }
  if (kernel.op->name() == "scan") return cost.flops / (kTiledShare * fp32_flops);
  const auto attention = target.kind == DeviceKind::cuda
                             ? cuda::attention_route(*kernel.op, kernel.signature, target.compute_capability)
                             : std::nullopt;
  if (!attention || attention->route == cuda::AttentionRoute::cudnn)
    return cost.flops / flops_in(kernel.signature.inputs[0].dtype);
  return cost.flops /
         (attention->route == cuda::AttentionRoute::flash ? flash_flops : kTiledShare * fp32_flops);
}

double Hardware::kernel_seconds(const Instruction& kernel, const Cost& cost) const {
  return launch_seconds + std::max(product_seconds(kernel, cost), cost.bytes_moved() / memory_rate);
}

std::string Hardware::description(DType precision) const {
  return fmt::format(
      "{}: {:g} TFLOP/s, memory {:g} GB/s, links {:g} GB/s in a node and {:g} GB/s between nodes", name,
      flops_in(precision) / 1e12, memory_rate / 1e9, node_rate / 1e9, network_rate / 1e9);
}

}  // namespace lockstep
