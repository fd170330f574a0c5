#include <hwy/targets.h>

#include <lockstep/kernels/cpu/matmul/tiling.h>

namespace lockstep::cpu {

GemmOperand::GemmOperand(const TensorSpec& spec, bool walks_down, int64_t uses)
    : rows(spec.rows()), columns(spec.columns()), stride(columns) {
  // oneDNN often reads operands in place. If rows are a multiple of 512 bytes long, a column then falls into
  // a few sets of the first cache, which costs its AVX2 kernels up to a third of their speed. At 8 KiB the
  // same happens in the second, and halves the AVX-512 kernels' speed. A padded copy costs far less.
  static const bool kHasAvx512 = (hwy::SupportedTargets() & HWY_AVX3) != 0;
  const bool crowds_first_level =
      !kHasAvx512 && columns % 128 == 0 && uses >= 64 && spec.elements() <= 1 << 20;
  const bool crowds_second_level = columns % 2048 == 0 && uses >= 128 && spec.elements() <= 1 << 23;
  if (walks_down && (crowds_first_level || crowds_second_level)) stride += 16;
}

}  // namespace lockstep::cpu
