#include <lockstep/core/basic_ops.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {

Tensor operator+(const Operand& a, const Operand& b) {
  return record(Add(), {a.tensor, b.tensor}, b.where)[0];
}

Tensor cast(Tensor x, DType dtype, Where where) {
  return x.dtype() == dtype ? x : record(Cast(dtype), {x}, where)[0];
}

}  // namespace lockstep
