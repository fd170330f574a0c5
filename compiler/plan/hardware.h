#pragma once

#include <span>
#include <string>
#include <string_view>

#include <lockstep/compiler/plan/cost.h>

namespace lockstep {

/// The rates that an estimate assumes for one rank: what large operations reach, not the makers' peaks.
struct Hardware {
  /// Nodes of these GPUs, with a network card for each.
  static std::span<const Hardware> gpus();

  /// One of those, by default the first.
  static Hardware gpu(std::string_view name);

  static Hardware cpu(int threads, size_t memory_bytes);

  /// With the value of `--device-memory`, unless that is empty.
  Hardware with_memory(const std::string& size) const;

  /// The name and the rates, for this precision.
  std::string description(DType precision) const;

  double flops_in(DType dtype) const {
    switch (dtype) {
      case DType::f32:
        return fp32_flops;
      case DType::bf16:
        return bf16_flops > 0 ? bf16_flops : half_flops;
      case DType::f16:
        return half_flops;
      case DType::e4m3:
      case DType::e5m2:
        return target.kind == DeviceKind::cuda ? kFp8Gain * half_flops : flops_in(DType::bf16);
      case DType::i32:
        break;
    }
    refuse_dtype("a matrix product", dtype);
  }

  /// The time of a kernel's products on the route that it takes, and that of the whole kernel: the longer of
  /// its products and its memory traffic.
  double product_seconds(const Instruction& kernel, const Cost& cost) const;
  double kernel_seconds(const Instruction& kernel, const Cost& cost) const;

  /// Of a product on a GPU's tensor cores that is run by itself. In a step it takes `kSustained` times that.
  double burst_seconds(int64_t m, int64_t n, int64_t k, double bytes, DType dtype = DType::bf16) const;
  static constexpr double kFp8Gain = 1.8;
  static constexpr double kSustained = 1.09;

  std::string_view name;
  Target target;
  size_t memory_bytes = 0;  ///< What a process finds free.
  double half_flops = 0;
  double fp32_flops = 0;
  double flash_flops = 0;  ///< Of our own attention on a GPU's tensor cores.
  double bf16_flops = 0;   ///< If it is not that of FP16.
  double memory_rate = 0;  ///< This and the next three in bytes a second.
  double node_rate = 0;
  double network_rate = 0;
  double host_rate = 0;       ///< In each direction.
  double launch_seconds = 0;  ///< For each kernel.
  double start_seconds = 0;   ///< For each collective, and each copy to or from the host.
  double hop_seconds = 0;     ///< For each round of a collective.
  double ramp_bytes = 0;      ///< A collective that sends this much within a node gets half of that rate.
};

/// What a job is planned for.
struct Cluster {
  double collective_seconds(const Collective& collective) const;

  Hardware hardware;
  int ranks_per_node = 1;
};

}  // namespace lockstep
