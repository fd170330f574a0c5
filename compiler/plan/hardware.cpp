#include <algorithm>
#include <array>
#include <cmath>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/kernels/cpu/matmul/product_unit.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep {

// docs/reference/parallelism.md says where these come from.
std::span<const Hardware> Hardware::gpus() {
  constexpr size_t kGiB = size_t{1} << 30;
  const auto sm = [](int capability) {
    return Target{.kind = DeviceKind::cuda, .compute_capability = capability};
  };
  // clang-format off
  static const std::array kGpus{
      //        name       target   memory      16-bit   FP32   flash   -  memory  node   network host  launch start hop     ramp
      Hardware{"h100",    sm(90),  78 * kGiB,  760e12,  44e12, 220e12, 0, 2850e9, 350e9, 40e9, 50e9, 2e-6, 5e-6,  0.75e-6, 4e6},
      Hardware{"h200",    sm(90),  139 * kGiB, 760e12,  44e12, 220e12, 0, 4080e9, 350e9, 40e9, 50e9, 2e-6, 5e-6,  0.75e-6, 4e6},
      Hardware{"a100",    sm(80),  78 * kGiB,  248e12,  13e12, 130e12, 0, 1730e9, 230e9, 20e9, 25e9, 2e-6, 8e-6,  1e-6,    8e6},
      Hardware{"b200",    sm(100), 177 * kGiB, 1540e12, 49e12, 260e12, 0, 6500e9, 720e9, 40e9, 50e9, 2e-6, 8e-6,  1e-6,    16e6},
      Hardware{"l40s",    sm(89),  44 * kGiB,  220e12,  45e12, 130e12, 0, 730e9,  20e9,  20e9, 25e9, 2e-6, 10e-6, 3e-6,    1e6},
      Hardware{"rtx4090", sm(89),  23 * kGiB,  150e12,  45e12, 110e12, 0, 860e9,  10e9,  1e9,  25e9, 2e-6, 10e-6, 3e-6,    1e6},
  };
  // clang-format on
  return kGpus;
}

Hardware Hardware::gpu(std::string_view name) {
  return name.empty() ? gpus()[0] : *std::ranges::find(gpus(), name, &Hardware::name);
}

Hardware Hardware::with_memory(const std::string& size) const {
  if (size.empty()) return *this;
  Hardware changed = *this;
  changed.memory_bytes = parse_size(size).value_or(0);
  if (changed.memory_bytes == 0)
    fail(Category::config, "--device-memory is '{}', but must be a size above 0, such as 80GiB", size);
  return changed;
}

// A Zen 3 core with AVX2, on 10 Gb/s Ethernet. The 16-bit types are converted to FP32 on the way, unless this
// host has arithmetic for BF16. What that gains is a guess.
Hardware Hardware::cpu(int threads, size_t memory_bytes) {
  const double memory_rate = std::min(10e9 * threads, 100e9);
  Hardware host{.name = "cpu",
                .target = {DeviceKind::cpu, threads},
                .memory_bytes = memory_bytes,
                .half_flops = 45e9 * threads,
                .fp32_flops = 55e9 * threads,
                .memory_rate = memory_rate,
                .node_rate = 3e9,
                .network_rate = 1e9,
                .host_rate = memory_rate / 2,
                .launch_seconds = 1e-6,
                .hop_seconds = 20e-6};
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
  if (!attention) return cost.flops / flops_in(kernel.signature.inputs[0].dtype);
  if (attention->route == cuda::AttentionRoute::tiled) return cost.flops / (kTiledShare * fp32_flops);
  // Backward counts five products, but sums that repeat their bits take more.
  constexpr double kBackwardShare = 0.62;
  constexpr double kCudnnShare = 0.7;  // of the 16-bit products' rate
  const double forward =
      attention->route == cuda::AttentionRoute::cudnn ? kCudnnShare * half_flops : flash_flops;
  return cost.flops / (forward * (kernel.origin.backward && !kernel.origin.recomputed ? kBackwardShare : 1));
}

double Hardware::kernel_seconds(const Instruction& kernel, const Cost& cost) const {
  const auto* scaled = dynamic_cast<const ScaledMatMul*>(kernel.op.get());
  const auto* product = scaled != nullptr ? &scaled->plain : dynamic_cast<const MatMul*>(kernel.op.get());
  if (product != nullptr && target.kind == DeviceKind::cuda &&
      kernel.signature.inputs[0].dtype != DType::f32) {
    const auto [m, n, k] = product->sizes(kernel.signature.inputs);
    return kSustained * burst_seconds(m, n, k, cost.bytes_moved(), kernel.signature.inputs[0].dtype);
  }
  return launch_seconds + std::max(product_seconds(kernel, cost), cost.bytes_moved() / memory_rate);
}

double Hardware::burst_seconds(int64_t m, int64_t n, int64_t k, double bytes, DType dtype) const {
  constexpr double kFixedSeconds = 3e-6;
  constexpr int64_t kBytesToFillATile = 300;
  const int64_t terms = k + kBytesToFillATile / narrow<int64_t>(size_of(dtype));
  const double flops = 2 * static_cast<double>(m * n) * static_cast<double>(terms);
  return kFixedSeconds + std::max(flops / (kSustained * flops_in(dtype)), bytes / memory_rate);
}

double Cluster::collective_seconds(const Collective& collective) const {
  const auto [stride, size] = collective.group;
  const bool is_transfer = collective.kind == Collective::Kind::transfer;
  double rate = hardware.node_rate;
  if (int64_t{stride} * (size - 1) >= ranks_per_node) {
    // A ring enters and leaves a node through the network cards of all its members there.
    const bool is_direct = is_transfer || collective.kind == Collective::Kind::all_to_all;
    const int cards = is_direct ? 1 : std::max(1, ranks_per_node / stride);
    rate = std::min(rate, cards * hardware.network_rate);
  }
  // A long all-reduce goes up and down a tree. The others go round a ring.
  double hops = is_transfer ? 1 : size - 1;
  if (collective.kind == Collective::Kind::all_reduce) hops = 2 * std::log2(size);
  const double bytes = bytes_exchanged(collective);
  return hardware.start_seconds + hardware.hop_seconds * hops + bytes / rate +
         std::sqrt(bytes * hardware.ramp_bytes) / hardware.node_rate;
}

std::string Hardware::description(DType precision) const {
  return fmt::format(
      "{}: {:g} TFLOP/s, memory {:g} GB/s, links {:g} GB/s in a node and {:g} GB/s between nodes", name,
      flops_in(precision) / 1e12, memory_rate / 1e9, node_rate / 1e9, network_rate / 1e9);
}

}  // namespace lockstep
