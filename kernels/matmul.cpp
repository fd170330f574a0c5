#include <lockstep/core/autodiff.h>
#include <lockstep/kernels/matmul.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep {

MatMul::Sizes MatMul::sizes(std::span<const TensorSpec> inputs) const {
  const TensorSpec& a = inputs[0];
  const TensorSpec& b = inputs[1];
  if (transpose == Transpose::a) return {a.columns(), b.columns(), a.rows()};
  return {a.rows(), transpose == Transpose::b ? b.rows() : b.columns(), a.columns()};
}

std::vector<TensorSpec> MatMul::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 || inputs.size() == 3, "two matrices and an optional bias", inputs);
  const DType dtype = inputs[0].dtype;
  const auto [m, n, k] = sizes(inputs);
  require(is_floating(dtype) && inputs[1].dtype == dtype && (result == dtype || result == DType::f32),
          "operands of one floating-point type, for a result of that type or fp32", inputs);
  require(inputs[1].elements() == n * k, "operands whose inner sizes agree", inputs);
  require(inputs.size() == 2 || (inputs[2] == TensorSpec{dtype, {n}} && result == dtype),
          "a bias like one row of the result", inputs);
  return {{result, transpose == Transpose::a ? Shape{m, n} : inputs[0].with_columns(n).shape}};
}

void MatMul::backward(Backward& pass) const {
  if (transpose == Transpose::a) Op::backward(pass);
  const bool b_transposed = transpose == Transpose::b;
  const Tensor a = pass.input(0);
  const Tensor b = pass.input(1);
  const Tensor dy = pass.output_gradient();
  // The activation's gradient comes first, so that its all-reduce can run beside the weight's product.
  if (pass.needs_gradient(0)) {
    const MatMul product(b_transposed ? Transpose::none : Transpose::b, pass.gradient_dtype(0));
    pass.add_gradient(0, record(product, {dy, b})[0]);
  }
  if (pass.needs_gradient(1)) {
    const MatMul product(Transpose::a, pass.gradient_dtype(1));
    pass.add_gradient(1, record(product, b_transposed ? std::vector{dy, a} : std::vector{a, dy})[0]);
  }
  if (pass.input_count() == 3 && pass.needs_gradient(2)) pass.add_gradient(2, record(ColumnSum(), {dy})[0]);
}

size_t MatMul::workspace_bytes(const Signature& signature, const Target& target) const {
  return workspace_on(target, *this, signature);
}

double MatMul::flops(const Signature& signature) const {
  const auto [m, n, k] = sizes(signature.inputs);
  return 2 * static_cast<double>(m * n) * static_cast<double>(k);
}

std::vector<TensorSpec> ColumnSum::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  return {{DType::f32, {inputs[0].columns()}}};
}

size_t ColumnSum::workspace_bytes(const Signature& signature, const Target& target) const {
  return workspace_on(target, *this, signature);
}

Tensor linear(Tensor x, Tensor weight, Tensor bias, Where where) {
  return record(MatMul(Transpose::b, x.dtype()), {x, weight, bias}, where)[0];
}

}  // namespace lockstep
