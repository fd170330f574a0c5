// Included once for each target: see simd.h.

#include <lockstep/kernels/cpu/convolution/patch_tiling.h>
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// For a problem that PatchTiling suits.
Kernel convolution_by_patches(const ConvProblem& problem, bool accumulates, const Context& context);

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
