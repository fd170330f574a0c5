#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {
namespace {

using Kind = Collective::Kind;

/// (x, or nothing) -> `results`, by way of one collective.
struct Exchange : Op {
  Exchange(const Collective& what, std::vector<TensorSpec> results)
      : what(what), results(std::move(results)) {}

  std::string_view name() const override { return name_of(what.kind); }

  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    require(is_floating(what.dtype) || what.kind == Kind::all_gather, "a floating-point tensor", inputs);
    return results;
  }

  bool is_view() const override { return what.group.size == 1; }
  std::optional<Collective> collective() const override { return what; }

  Collective what;
  std::vector<TensorSpec> results;
};

struct InPlace : Exchange {
  InPlace(Kind kind, const Axis& axis, const TensorSpec& x)
      : Exchange(
            {kind, axis.group, x.dtype, exact_div(x.elements(), kind == Kind::all_reduce ? 1 : axis.size())},
            {x}) {}

  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }
};

ShardingRule exchange_rule(ShardingRule::Exchange exchange, const Axis& axis) {
  ShardingRule rule = ShardingRule::view();
  rule.exchange = exchange;
  rule.exchange_axis = axis.name;
  return rule;
}

struct SumPartials final : InPlace {
  SumPartials(const Axis& axis, const TensorSpec& x) : InPlace(Kind::all_reduce, axis, x), axis(axis) {}

  void backward(Backward& pass) const override { pass.add_gradient(0, pass.output_gradient()); }
  std::optional<ShardingRule> sharding(const Signature& /*signature*/) const override {
    return exchange_rule(ShardingRule::Exchange::sum, axis);
  }

  Axis axis;
};

struct FanOut final : Op {
  explicit FanOut(const Axis& axis) : axis(axis) {}

  std::string_view name() const override { return "fan_out"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  bool is_view() const override { return true; }
  std::optional<ShardingRule> sharding(const Signature& /*signature*/) const override {
    return exchange_rule(ShardingRule::Exchange::fan_out, axis);
  }

  void backward(Backward& pass) const override {
    pass.add_gradient(0, sum_partials(pass.output_gradient(), axis));
  }

  Axis axis;
};

void record_in_place(Kind kind, Tensor x, const Axis& axis, Where where) {
  if (axis.size() > 1) record_into({x}, Write::replace, InPlace(kind, axis, x.spec()), {x}, where);
}

}  // namespace

Tensor sum_partials(Tensor partial, const Axis& axis, Where where) {
  if (axis.size() > 1) return record(SumPartials(axis, partial.spec()), {partial}, where)[0];
  return record(Annotation("all_reduce", exchange_rule(ShardingRule::Exchange::sum, axis)), {partial},
                where)[0];
}

Tensor fan_out(Tensor x, const Axis& axis, Where where) {
  if (axis.size() > 1) return record(FanOut(axis), {x}, where)[0];
  return record(Annotation("fan_out", exchange_rule(ShardingRule::Exchange::fan_out, axis)), {x}, where)[0];
}

Tensor sum_among(Tensor partial, const Axis& axis, Where where) {
  return reshape(fan_out(sum_partials(reshape(partial, {-1}), axis, where), axis, where), partial.shape());
}

void sum_in_place(Tensor x, const Axis& axis, Where where) {
  record_in_place(Kind::all_reduce, x, axis, where);
}

void sum_into(Tensor sum, Tensor x, const Axis& axis, Where where) {
  record_into({sum}, Write::replace, InPlace(Kind::all_reduce, axis, x.spec()), {x}, where);
}

Tensor all_gather(Tensor part, const Axis& axis, Tensor into, Where where) {
  expect(!into || axis.size() > 1, "a gather into a given tensor has other ranks to gather from");
  TensorSpec stack = part.spec();
  stack.shape.insert(stack.shape.begin(), axis.size());
  const Collective gather{Kind::all_gather, axis.group, part.dtype(), part.spec().elements()};
  return record_into({into ? into.part(0, stack.shape) : into}, Write::replace, Exchange(gather, {stack}),
                     {part}, where)[0];
}

Tensor reduce_scatter(Tensor stack, const Axis& axis, Tensor into, Where where) {
  expect(stack.shape().at(0) == axis.size(), "a stack has a part for each rank");
  const TensorSpec part{stack.dtype(), {stack.shape().begin() + 1, stack.shape().end()}};
  const Collective scatter{Kind::reduce_scatter, axis.group, part.dtype, part.elements()};
  return record_into({into}, Write::replace, Exchange(scatter, {part}), {stack}, where)[0];
}

Tensor all_to_all(Tensor stack, const Axis& axis, Where where) {
  expect(stack.shape().at(0) == axis.size(), "a stack has a part for each rank");
  const Collective exchange{Kind::all_to_all, axis.group, stack.dtype(),
                            stack.spec().elements() / axis.size()};
  return record(Exchange(exchange, {stack.spec()}), {stack}, where)[0];
}

void all_gather_in_place(Tensor whole, const Axis& axis, Where where) {
  record_in_place(Kind::all_gather, whole, axis, where);
}

void reduce_scatter_in_place(Tensor whole, const Axis& axis, Where where) {
  record_in_place(Kind::reduce_scatter, whole, axis, where);
}

void send(Tensor x, const Axis& axis, int to, Where where) {
  record(Exchange({Kind::transfer, axis.group, x.dtype(), x.spec().elements(), axis.index, to}, {}), {x},
         where);
}

void receive(Tensor x, const Axis& axis, int from, Where where) {
  const Collective what{Kind::transfer, axis.group, x.dtype(), x.spec().elements(), from, axis.index};
  record_into({x}, Write::replace, Exchange(what, {x.spec()}), {}, where);
}

}  // namespace lockstep
