#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>

namespace lockstep {
namespace {

struct CustomGradient final : Op {
  explicit CustomGradient(std::function<void(Backward&)> rule) : rule(std::move(rule)) {}

  std::string_view name() const override { return "custom_gradient"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  void backward(Backward& pass) const override { rule(pass); }
  bool is_view() const override { return true; }

  std::function<void(Backward&)> rule;
};

}  // namespace

std::vector<TensorSpec> Add::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0] == inputs[1] && is_floating(inputs[0].dtype),
          "two floating-point tensors of one type and shape", inputs);
  return {inputs[0]};
}

void Add::backward(Backward& pass) const {
  pass.add_gradient(0, pass.output_gradient());
  pass.add_gradient(1, pass.output_gradient());
}

std::vector<TensorSpec> Cast::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype) && is_floating(dtype),
          "one floating-point tensor", inputs);
  return {{dtype, inputs[0].shape}};
}

void Cast::backward(Backward& pass) const {
  pass.add_gradient(0, pass.output_gradient());
}

std::vector<TensorSpec> Zeros::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.empty() && is_floating(spec.dtype), "no inputs, and a floating-point result", inputs);
  return {spec};
}

Tensor operator+(Tensor a, const Operand& b) {
  return record(Add(), {a, b.tensor}, b.where)[0];
}

Tensor cast(Tensor x, DType dtype, Where where) {
  return x.dtype() == dtype ? x : record(Cast(dtype), {x}, where)[0];
}

void copy_into(Tensor to, Tensor from, Write write, Where where) {
  record_into({to}, write, Cast(to.dtype()), {from}, where);
}

void fill_with_zeros(Tensor x, Where where) {
  record_into({x}, Write::replace, Zeros(x.spec()), {}, where);
}

Tensor with_gradient(Tensor result, const std::vector<Tensor>& inputs, std::function<void(Backward&)> rule,
                     Where where) {
  std::vector<Tensor> operands{result};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return record(CustomGradient(std::move(rule)), operands, where)[0];
}

}  // namespace lockstep
