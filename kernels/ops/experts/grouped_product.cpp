#include <lockstep/kernels/cpu/matmul/tiling.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>

namespace lockstep {

MatMul::Sizes GroupedSizes::largest() const {
  const int32_t offsets[] = {0, room};
  const Product product = of(offsets, 0);
  return {product.m, product.n, product.k};
}

GroupedSizes GroupedProduct::sizes(std::span<const TensorSpec> inputs) const {
  const int64_t experts = inputs[0].elements() - 1;
  const int64_t outputs = transpose == Transpose::b ? inputs[2].rows() / experts : inputs[1].columns();
  return {transpose, narrow<int>(experts), narrow<int>(inputs[1].rows()), narrow<int>(outputs),
          narrow<int>(inputs[2].columns())};
}

std::vector<TensorSpec> GroupedProduct::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && inputs[0].dtype == DType::i32 && inputs[0].elements() > 1 &&
              is_floating(inputs[1].dtype) && inputs[2].dtype == inputs[1].dtype,
          "int32 offsets, and two matrices of one floating-point type", inputs);
  const GroupedSizes all = sizes(inputs);
  const int64_t weight_rows = int64_t{all.experts} * all.outputs;
  require(
      inputs[1].columns() == all.a_step() && inputs[2].rows() == (sorts_outputs() ? weight_rows : all.room),
      "operands whose inner sizes agree", inputs);
  if (transpose == Transpose::a) return {{DType::f32, {weight_rows, all.inputs}}};
  return {inputs[1].with_columns(all.largest().n)};
}

size_t GroupedProduct::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda || (signature.inputs[1].dtype == DType::f32 && !ignores_threads))
    return 0;
  return Scratch::bytes<float>(target.threads *
                               cpu::GemmTiling(sizes(signature.inputs).largest()).thread_floats());
}

double GroupedProduct::flops(const Signature& signature) const {
  const GroupedSizes all = sizes(signature.inputs);
  return 2 * usual_share * all.room * all.outputs * all.inputs;
}

// The terms add up in one tensor, since a general sum would also go over the spare rows.
Tensor grouped_linear(const SortedRows& rows, Tensor x, const GroupedWeights& weights, Where where) {
  const auto add_to = [rows, where](Tensor sum, Transpose transpose, Tensor a, Tensor b) {
    return record_into({sum}, Write::accumulate, GroupedProduct(rows.usual_share, transpose),
                       {rows.offsets, a, b}, where)[0];
  };
  std::vector inputs{x, weights.matrix};
  Tensor y;
  Tensor narrow;
  if (weights.down) {
    narrow = add_to({}, Transpose::b, x, weights.down);
    y = add_to(y, Transpose::b, narrow, weights.up);
    inputs.insert(inputs.end(), {weights.down, weights.up});
  }
  if (weights.bias) {
    y = add_to(y, Transpose::b, weights.bias_factors, weights.bias);
    inputs.insert(inputs.end(), {weights.bias_factors, weights.bias});
  }
  y = add_to(y, Transpose::b, x, weights.matrix);

  const auto rule = [add_to, narrow](Backward& pass) {
    constexpr size_t kRows = 1, kMatrix = 2, kDown = 3, kUp = 4;
    const size_t bias_factors = narrow ? kUp + 1 : kDown;
    const auto give = [&](size_t input, Transpose transpose, Tensor a, Tensor b) {
      if (pass.needs_gradient(input)) pass.add_gradient(input, add_to({}, transpose, a, b));
    };
    const Tensor dy = pass.output_gradient();
    const Tensor dnarrow = narrow ? add_to({}, Transpose::none, dy, pass.input(kUp)) : Tensor();
    if (pass.needs_gradient(kRows)) {
      const Tensor adapted = narrow ? add_to({}, Transpose::none, dnarrow, pass.input(kDown)) : Tensor();
      pass.add_gradient(kRows, add_to(adapted, Transpose::none, dy, pass.input(kMatrix)));
    }
    give(kMatrix, Transpose::a, dy, pass.input(kRows));
    if (narrow) {
      give(kDown, Transpose::a, dnarrow, pass.input(kRows));
      give(kUp, Transpose::a, dy, narrow);
    }
    if (bias_factors < pass.input_count()) {
      give(bias_factors, Transpose::none, dy, pass.input(bias_factors + 1));
      give(bias_factors + 1, Transpose::a, dy, pass.input(bias_factors));
    }
  };
  return with_gradient(y, inputs, rule, where);
}

}  // namespace lockstep
