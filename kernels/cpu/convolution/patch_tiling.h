#pragma once

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cpu/matmul/tiling.h>
#include <lockstep/kernels/ops/convolution/convolution.h>

namespace lockstep::cpu {

/// A convolution as matrix products (im2col). A patch is all that one output pixel reads, tap by tap. Those
/// of some lines of the output are laid out at a time, and the cuts do not depend on the threads.
struct PatchTiling {
  /// oneDNN's direct kernels take the others, whose products would be too thin to pay for their patches.
  static bool suits(const ConvShape& shape) {
    return shape.groups == 1 && shape.out_channels >= (shape.in_channels >= 8 ? 32 : 256);
  }

  explicit PatchTiling(const ConvProblem& problem)
      : problem(problem),
        shape(problem.shape),
        patch(shape.taps() * shape.in_channels),
        is_pointwise(shape.taps() == 1 && shape.height.stride == 1 && shape.width.stride == 1 &&
                     shape.height.padding == 0 && shape.width.padding == 0),
        lines(int64_t{shape.batch} * shape.height.output),
        parts(is_pointwise ? 1
                           : std::min(lines, ceil_div(shape.y_pixels(), std::max(kPatchElements / patch,
                                                                                 2 * GemmTiling::kRows)))) {}

  int64_t most_pixels() const { return ceil_div(lines, parts) * shape.width.output; }

  MatMul::Sizes largest_product() const {
    if (problem.pass == ConvPass::forward) return {most_pixels(), shape.out_channels, patch};
    if (problem.pass == ConvPass::input_gradient) return {most_pixels(), patch, shape.out_channels};
    return {shape.out_channels, patch, most_pixels()};
  }

  // The floats of each part of the workspace.
  int64_t product_floats(int threads) const {
    return threads * GemmTiling(largest_product()).thread_floats();
  }
  int64_t patch_floats() const { return is_pointwise ? 0 : most_pixels() * patch; }
  int64_t weight_floats() const { return shape.taps() == 1 ? 0 : shape.weight_elements(); }
  int64_t sum_floats() const {
    const bool is_rounded = problem.pass == ConvPass::input_gradient && problem.dtype != DType::f32;
    return is_rounded && !is_pointwise ? shape.x_elements() : 0;
  }

  size_t workspace_bytes(int threads) const {
    return Scratch::bytes<float>(product_floats(threads)) + Scratch::bytes<float>(patch_floats()) +
           Scratch::bytes<float>(weight_floats()) + Scratch::bytes<float>(sum_floats());
  }

  static constexpr int64_t kPatchElements = int64_t{1} << 19;

  ConvProblem problem;
  ConvShape shape;
  int64_t patch;      ///< Its elements.
  bool is_pointwise;  ///< The images are their own patches.
  int64_t lines;      ///< Of the output, through all images.
  int64_t parts;
};

}  // namespace lockstep::cpu
