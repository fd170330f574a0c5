#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {
namespace {

struct CustomGradient final : Op {
  explicit CustomGradient(std::function<void(Backward&)> rule) : rule(std::move(rule)) {}

  std::string_view name() const override { return "custom_gradient"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  void backward(Backward& pass) const override { rule(pass); }
  bool is_view() const override { return true; }

  // The rule is taken for the gradient of the ops that made the result.
  std::optional<ShardingRule> sharding(const Signature& /*signature*/) const override {
    ShardingRule view = ShardingRule::view();
    view.first_addend = 1;
    return view;
  }

  std::function<void(Backward&)> rule;
};

}  // namespace

Tensor detach(Tensor x) {
  return x.part(0, x.shape());
}

Tensor with_gradient(Tensor result, const std::vector<Tensor>& inputs, std::function<void(Backward&)> rule,
                     Where where) {
  if (!std::ranges::is_partitioned(inputs, [](Tensor input) { return static_cast<bool>(input); }))
    refuse_call(result.graph(), "with_gradient", "only its last inputs may be absent", where);
  std::vector<Tensor> operands{result};
  operands.insert(operands.end(), inputs.begin(), inputs.end());
  return record(CustomGradient(std::move(rule)), operands, where)[0];
}

}  // namespace lockstep
