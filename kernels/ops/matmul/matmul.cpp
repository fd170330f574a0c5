#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/cpu/matmul/tiling.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/reduction/reduction.h>

namespace lockstep {
namespace {

Shape batch_axes(const Shape& shape) {
  return {shape.begin(), shape.end() - 2};
}

Shape with_matrices(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Tensor broadcast_product(const BatchedMatMul& op, Tensor a, Tensor b, Where where = Where::current()) {
  const Shape batch = *common_shape(batch_axes(a.shape()), batch_axes(b.shape()));
  const auto repeated = [&](Tensor x) {
    return broadcast_to(x, with_matrices(batch, x.size(-2), x.size(-1)), where);
  };
  return record(op, {repeated(a), repeated(b)}, where)[0];
}

// It sees the operands as they were before broadcasting, so that their copies need not be kept and a
// parameter's gradient is summed over the batch in FP32.
void differentiate_batched_product(Backward& pass) {
  const Tensor dy = pass.output_gradient();
  for (const size_t input : {1, 2}) {
    if (!pass.needs_gradient(input)) continue;
    const TensorSpec gradient{pass.gradient_dtype(input), pass.input(input).shape()};
    const bool is_summed = element_count(batch_axes(gradient.shape)) != element_count(batch_axes(dy.shape()));
    const DType dtype = is_summed ? DType::f32 : gradient.dtype;
    const Tensor term = input == 1 ? broadcast_product({Transpose::b, dtype}, dy, pass.input(2))
                                   : broadcast_product({Transpose::a, dtype}, pass.input(1), dy);
    pass.add_gradient(input, sum_to(term, gradient));
  }
}

// cuBLASLt keeps its tile counters and the FP32 partial results of a split product here.
size_t cublas_workspace_bytes(const Signature& signature) {
  constexpr size_t kRecommendedForHopper = size_t{32} << 20;
  constexpr size_t kCounters = size_t{64} << 10;
  constexpr int64_t kSplits = 32;
  return std::min(kRecommendedForHopper,
                  kCounters + Scratch::bytes<float>(kSplits * signature.outputs[0].elements()));
}

size_t gemm_workspace_bytes(MatMul::Sizes sizes, const Target& target) {
  return Scratch::bytes<float>(target.threads * cpu::GemmTiling(sizes).thread_floats());
}

}  // namespace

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

std::optional<ShardingRule> MatMul::sharding(const Signature& signature) const {
  if (transpose == Transpose::a) return std::nullopt;  // only gradients are made so
  ShardingRule rule = ShardingRule::along(signature, {});
  if (signature.inputs[0].shape.empty()) return rule;
  const int n = rule.output.back();
  const int k = n + 1;
  rule.inputs[0].back() = k;
  rule.inputs[1] = transpose == Transpose::b ? std::vector{n, k} : std::vector{k, n};
  if (const size_t axes = signature.inputs[1].shape.size(); axes != 2)
    rule.inputs[1].assign(axes, ShardingRule::kMixed);
  rule.summed = k;
  rule.is_linear = true;
  rule.first_addend = 2;
  return rule;
}

void MatMul::backward(Backward& pass) const {
  if (transpose == Transpose::a) Op::backward(pass);
  const bool b_transposed = transpose == Transpose::b;
  const Tensor a = pass.input(0);
  const Tensor b = pass.input(1);
  const Tensor dy = pass.output_gradient();
  const Role of_gradients = role == Role::other ? role : Role::layer_backward;
  // The activation's gradient comes first, so that its all-reduce can run beside the weight's product.
  if (pass.needs_gradient(0)) {
    const MatMul product(b_transposed ? Transpose::none : Transpose::b, pass.gradient_dtype(0), of_gradients);
    pass.add_gradient(0, record(product, {dy, b})[0]);
  }
  if (pass.needs_gradient(1)) {
    const MatMul product(Transpose::a, pass.gradient_dtype(1), of_gradients);
    pass.add_gradient(1, record(product, b_transposed ? std::vector{dy, a} : std::vector{a, dy})[0]);
  }
  if (pass.input_count() == 3 && pass.needs_gradient(2)) pass.add_gradient(2, record(ColumnSum(), {dy})[0]);
}

size_t MatMul::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) return cublas_workspace_bytes(signature);
  if (!cpu::goes_to_onednn(*this, signature)) return gemm_workspace_bytes(sizes(signature.inputs), target);
  return Scratch::bytes<float>(cpu::GemmOperand::a(*this, signature).copied_floats()) +
         Scratch::bytes<float>(cpu::GemmOperand::b(*this, signature).copied_floats());
}

double MatMul::flops(const Signature& signature) const {
  const auto [m, n, k] = sizes(signature.inputs);
  return 2 * static_cast<double>(m * n) * static_cast<double>(k);
}

MatMul::Sizes BatchedMatMul::sizes(std::span<const TensorSpec> inputs) const {
  const auto matrix = [](const TensorSpec& x) {
    return TensorSpec{x.dtype, {x.shape.end() - 2, x.shape.end()}};
  };
  return MatMul(transpose, result).sizes(std::vector{matrix(inputs[0]), matrix(inputs[1])});
}

std::vector<TensorSpec> BatchedMatMul::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].shape.size() >= 2 && inputs[1].shape.size() >= 2 &&
              batch_axes(inputs[0].shape) == batch_axes(inputs[1].shape),
          "two batches of matrices with the same leading axes", inputs);
  const DType dtype = inputs[0].dtype;
  const Shape batch = batch_axes(inputs[0].shape);
  const auto [m, n, k] = sizes(inputs);
  require(is_floating(dtype) && inputs[1].dtype == dtype && (result == dtype || result == DType::f32),
          "operands of one floating-point type, for a result of that type or fp32", inputs);
  require(inputs[1].elements() == element_count(batch) * n * k, "operands whose inner sizes agree", inputs);
  return {{result, with_matrices(batch, m, n)}};
}

size_t BatchedMatMul::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) return cublas_workspace_bytes(signature);
  return cpu::goes_to_onednn(*this, signature) ? 0 : gemm_workspace_bytes(sizes(signature.inputs), target);
}

std::optional<ShardingRule> BatchedMatMul::sharding(const Signature& signature) const {
  if (transpose != Transpose::none) return std::nullopt;  // only gradients are made so
  ShardingRule rule = ShardingRule::elementwise(signature);
  rule.inputs[0].back() = *(rule.inputs[1].end() - 2) = ShardingRule::kMixed;
  return rule;
}

double BatchedMatMul::flops(const Signature& signature) const {
  return 2 * static_cast<double>(signature.outputs[0].elements()) *
         static_cast<double>(sizes(signature.inputs).k);
}

std::vector<TensorSpec> ColumnSum::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  return {{DType::f32, {inputs[0].columns()}}};
}

int64_t ColumnSum::gpu_partials(int64_t rows) {
  return std::clamp<int64_t>(ceil_div(rows, 256), 1, 64);
}

size_t ColumnSum::workspace_bytes(const Signature& signature, const Target& target) const {
  const TensorSpec& x = signature.inputs[0];
  const int64_t parts =
      target.kind == DeviceKind::cpu ? cpu::SumParts::of_rows(x.rows()).count() : gpu_partials(x.rows());
  return Scratch::bytes<float>(parts * x.columns());
}

Tensor matmul(Tensor a, Tensor b, Where where) {
  if (a.shape().size() < 2 || b.shape().size() < 2 || a.size(-1) != b.size(-2) ||
      !common_shape(batch_axes(a.shape()), batch_axes(b.shape()))) {
    refuse_call(a.graph(), "matmul",
                fmt::format("{} by {} is not [..., m, k] by [..., k, n] with leading axes that broadcast",
                            to_string(a.spec()), to_string(b.spec())),
                where);
  }
  if (b.shape().size() == 2) return record(MatMul(Transpose::none, a.dtype()), {a, b}, where)[0];
  const Tensor product = broadcast_product({Transpose::none, a.dtype()}, a, b, where);
  return with_gradient(product, {a, b}, differentiate_batched_product, where);
}

Tensor linear(Tensor x, Tensor weight, Tensor bias, Where where) {
  return record(MatMul(Transpose::b, x.dtype()), {x, weight, bias}, where)[0];
}

}  // namespace lockstep
