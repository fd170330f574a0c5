#pragma once

#include <array>
#include <compare>
#include <vector>

#include <lockstep/kernels/ops/convolution/convolution.h>

// How a convolution is shared out on a GPU, by cuDNN or by our own kernels. Workspace sizes follow from this,
// so it needs no CUDA.
namespace lockstep::cuda {

/// What cuDNN assumes of every address.
constexpr size_t kConvAlignment = 16;

/// Sizes and strides in elements. The axes are in PyTorch's order, whatever their order in memory.
struct ConvView {
  DType dtype;
  std::array<int64_t, 4> dims, strides;

  auto operator<=>(const ConvView&) const = default;
};

/// All that a cuDNN plan depends on. A gradient has the view of its tensor, and the groups follow from the
/// views. There is no bias.
struct ConvCall {
  const ConvView& first() const { return pass == ConvPass::forward ? x : y; }
  const ConvView& second() const { return pass == ConvPass::weight_gradient ? x : weight; }
  const ConvView& result() const {
    if (pass == ConvPass::weight_gradient) return weight;
    return pass == ConvPass::forward ? y : x;
  }

  auto operator<=>(const ConvCall&) const = default;

  ConvPass pass;
  ConvView x, weight, y;  ///< Channels come last in memory, in the weight too.
  std::array<int64_t, 2> stride, padding, dilation;
  bool tensor_cores;       ///< They round FP32 operands to TF32.
  size_t workspace_bytes;  ///< The most that the plan may use.
};

/// The calls that would serve, the fastest first. cuDNN has no FP32 weight gradient for 16-bit operands, so
/// in BF16 it rounds that sum once, as it does for PyTorch. In FP16 the sum could overflow, so it must come
/// back as FP32, like one that a bias has yet to join. Then a second call has the operands widened, and may
/// still use tensor cores: TF32 holds every BF16 and FP16 value exactly.
std::vector<ConvCall> conv_calls(const ConvProblem& problem);

/// Our own kernel sums a weight's gradient over this many runs of y's pixels apart.
int64_t weight_gradient_partials(const ConvShape& shape);

}  // namespace lockstep::cuda
