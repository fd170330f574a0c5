#include <lockstep/core/autodiff.h>
#include <lockstep/core/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>

namespace lockstep {
namespace {

struct AllReduce final : Op {
  explicit AllReduce(Group group) : group(group) {}

  std::string_view name() const override { return "all_reduce"; }

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
    return {inputs[0]};
  }

  void backward(Backward& pass) const override { pass.add_gradient(0, pass.output_gradient()); }

  // MPI has no 16-bit floating-point type, so those are summed as FP32.
  size_t workspace_bytes(const Signature& signature, const Target& target) const override {
    const TensorSpec& x = signature.inputs[0];
    return target.kind == DeviceKind::cpu && x.dtype != DType::f32 ? x.elements() * sizeof(float) : 0;
  }

  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }

  std::optional<Collective> collective(const Signature& signature) const override {
    return Collective{Collective::Kind::all_reduce, group, signature.inputs[0].dtype,
                      signature.inputs[0].elements()};
  }

  Group group;
};

struct AllGather final : Op {
  explicit AllGather(Group group) : group(group) {}

  std::string_view name() const override { return "all_gather"; }

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
    TensorSpec stacked = inputs[0];
    stacked.shape.insert(stacked.shape.begin(), group.size);
    return {stacked};
  }

  bool is_view() const override { return group.size == 1; }

  std::optional<Collective> collective(const Signature& signature) const override {
    return Collective{Collective::Kind::all_gather, group, signature.inputs[0].dtype,
                      signature.inputs[0].elements()};
  }

  Group group;
};

}  // namespace

Tensor sum_partials(Tensor partial, const Axis& axis, Where where) {
  return axis.size() == 1 ? partial : record(AllReduce(axis.group), {partial}, where)[0];
}

Tensor fan_out(Tensor x, const Axis& axis, Where where) {
  if (axis.size() == 1) return x;
  const auto sum_gradients = [axis](Backward& pass) {
    pass.add_gradient(0, sum_partials(pass.output_gradient(), axis));
  };
  return with_gradient(x, {}, sum_gradients, where);
}

void sum_in_place(Tensor x, const Axis& axis, Where where) {
  if (axis.size() > 1) record_into({x}, Write::replace, AllReduce(axis.group), {x}, where);
}

Tensor all_gather(Tensor x, const Axis& axis, Where where) {
  return record(AllGather(axis.group), {x}, where)[0];
}

}  // namespace lockstep
