#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/attention/rope.h>

namespace lockstep {

std::vector<TensorSpec> Rope::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 3 &&
              inputs[0].columns() == layout.packed_width(),
          "packed queries, keys and values, and a table", inputs);
  const int64_t rotated = inputs[1].columns();
  require(inputs[1] == TensorSpec{DType::f32, {inputs[0].shape[1], rotated}} && rotated % 2 == 0 &&
              rotated <= layout.head_dim,
          "an fp32 table of [length, an even number of a head's elements]", inputs);
  return {inputs[0]};
}

void Rope::backward(Backward& pass) const {
  pass.add_gradient(0, record(Rope(layout, !inverse), {pass.output_gradient(), pass.input(1)})[0]);
}

Tensor rope(Tensor qkv, Tensor table, HeadLayout layout, Where where) {
  return record(Rope(layout), {qkv, table}, where)[0];
}

}  // namespace lockstep
