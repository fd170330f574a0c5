#include <dnnl.h>
#include <hwy/targets.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <lockstep/kernels/cpu/matmul/product_unit.h>

namespace lockstep::cpu {
namespace {

ProductUnit find_bf16_unit() {
#ifdef __x86_64__
  // Each of oneDNN's instruction sets has the bits of those that it includes.
  const auto has = [](dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; };
  if ((hwy::SupportedTargets() & HWY_AVX3) == 0) return ProductUnit::fma;
  // Linux saves the tiles only for a process that has asked, and kills any other that uses them.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  if (has(dnnl_cpu_isa_avx512_core_amx) && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0)
    return ProductUnit::amx;
  if (has(dnnl_cpu_isa_avx512_core_bf16)) return ProductUnit::bf16_dot;
#endif
  return ProductUnit::fma;
}

}  // namespace

ProductUnit native_bf16_unit() {
  static const ProductUnit kUnit = find_bf16_unit();
  return kUnit;
}

}  // namespace lockstep::cpu
