// Our own product of large matrices. Included once for each target: see simd.h.

#include <lockstep/kernels/cpu/matmul/tile.h>
#include <lockstep/kernels/cpu/matmul/tiling.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// c = a·b + bias, or c += a·b, summed in FP32 and rounded once. Operands are converted a block at a time, as
/// they enter the cache. No bit depends on the threads.
struct Gemm {
  /// `scratch` has `GemmTiling::thread_floats` for each thread.
  void run(int threads, float* scratch) const;

  /// For few rows, each element is the dot product of two rows as they lie.
  bool takes_dot_products() const;
  void run_dot_products(int threads) const;

  Multiplier multiplier;
  Matrix a;
  Matrix b;
  Output c;
  Input bias;  ///< Its data is null if there is none.
  bool accumulates;
  int64_t c_step = b.columns;  ///< Between its rows.
  int64_t all_rows = a.rows;   ///< Of the product that this is a band of, so that all bands round alike.
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
