#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/ops/shape/walk.h>

namespace lockstep {

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return common_shape(b, a);
  Shape common = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& size = common[a.size() - b.size() + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != size && b[axis] != 1) return std::nullopt;
  }
  return common;
}

Walk::Walk(const Shape& shape, const Shape& shape_strides) {
  expect(shape.size() <= kMostAxes, "a walk has room for the tensor's axes");
  int used = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (used > 0 && shape_strides[axis] == sizes[used - 1] * strides[used - 1]) {
      sizes[used - 1] *= shape[axis];
    } else {
      sizes[used] = shape[axis];
      strides[used++] = shape_strides[axis];
    }
  }
  axes = std::max(used, 1);
}

Walk Walk::broadcasting(const Shape& shape, const Shape& result) {
  const Shape own = strides_of(shape);
  Shape repeating(result.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) repeating[result.size() - shape.size() + axis] = own[axis];
  }
  return {result, repeating};
}

}  // namespace lockstep
