#pragma once

#include <optional>

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/tensor_spec.h>

// How the general ops find their elements. Both back ends include it.
namespace lockstep {

/// The most axes that a tensor may have where it is broadcast, reduced or permuted.
constexpr size_t kMostAxes = 8;

/// How many elements apart the neighbours along each axis of a tensor are.
Shape strides_of(const Shape& shape);

/// The shape that both broadcast to, if there is one.
std::optional<Shape> common_shape(const Shape& a, const Shape& b);

/// Visits some of a tensor's elements, in runs of `run()` that are `step()` apart.
struct Walk {
  Walk() = default;

  /// Axes are merged where they can be, so that runs are long and `offset` divides seldom.
  Walk(const Shape& shape, const Shape& shape_strides);

  /// The element of `shape` that broadcasting gives to each element of `result`.
  static Walk broadcasting(const Shape& shape, const Shape& result);

  LOCKSTEP_HOST_DEVICE int64_t run() const { return sizes[0]; }
  LOCKSTEP_HOST_DEVICE int64_t step() const { return strides[0]; }

  /// How many of the visits from `index` on are in its run.
  LOCKSTEP_HOST_DEVICE int64_t rest_of_run(int64_t index) const {
    return run() - (axes == 1 ? index : index % run());
  }

  /// The element that is visited `index`th.
  LOCKSTEP_HOST_DEVICE int64_t offset(int64_t index) const {
    int64_t total = 0;
    for (int axis = 0; axis + 1 < axes; ++axis) {
      const int64_t outer = index / sizes[axis];
      total += (index - outer * sizes[axis]) * strides[axis];
      index = outer;
    }
    return total + index * strides[axes - 1];
  }

  int axes = 1;
  int64_t sizes[kMostAxes] = {1};  ///< The innermost first.
  int64_t strides[kMostAxes] = {1};
};

}  // namespace lockstep
