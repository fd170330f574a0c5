#pragma once

#include <lockstep/core/graph/tensor.h>

// Ops on images, which are [batch, height, width, channels]. Weights are shaped as in PyTorch, and each op
// computes what its namesake there does.
namespace lockstep {

/// Along the height and along the width. One number stands for both.
struct Pair {
  constexpr Pair(int both) : height(both), width(both) {}
  constexpr Pair(int height, int width) : height(height), width(width) {}

  int height, width;
};

struct ConvOptions {
  Pair stride = 1;
  Pair padding = 0;  ///< Of zeros, on each side.
  Pair dilation = 1;
  int groups = 1;
};

/// The weight is [output channels, input channels / groups, height, width]. The bias may be absent.
Tensor conv2d(Tensor x, Tensor weight, Tensor bias, const ConvOptions& options = {},
              Where where = Where::current());

struct PoolOptions {
  Pair window = 2;
  Pair stride = window;
  Pair padding = 0;  ///< At most half of the window.
};

/// The gradient goes to the first of a window's largest elements.
Tensor max_pool2d(Tensor x, const PoolOptions& options = {}, Where where = Where::current());

/// Padding counts as zeros. For the mean of a whole image there is `mean(x, {1, 2})`.
Tensor avg_pool2d(Tensor x, const PoolOptions& options = {}, Where where = Where::current());

/// Normalises each sample of [batch, ..., channels] within groups of neighbouring channels. The gain and the
/// bias have an element for each channel.
Tensor group_norm(Tensor x, int groups, Tensor gain, Tensor bias, float epsilon,
                  Where where = Where::current());

}  // namespace lockstep
