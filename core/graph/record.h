#pragma once

#include <functional>
#include <string>
#include <utility>

#include <lockstep/core/graph/graph.h>

// The ways of recording that are not public.
namespace lockstep {

/// Whether `record_into` replaces the contents of its outputs or adds to them.
enum class Write { replace, accumulate };

/// Records `op` writing to existing tensors, of which an absent one gets a new temporary. Returns them all.
/// An op with no inputs must be given its first output.
std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, std::shared_ptr<const Op> op,
                                const std::vector<Tensor>& inputs, Where where);

template <std::derived_from<Op> SomeOp>
std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, SomeOp op,
                                const std::vector<Tensor>& inputs, Where where = Where::current()) {
  return record_into(outputs, write, std::make_shared<SomeOp>(std::move(op)), inputs, where);
}

/// (x, ...) -> x. It is there only for its sharding rule, and `remove_annotations` takes it out.
struct Annotation final : Op {
  Annotation(std::string_view label, ShardingRule rule) : label(label), rule(std::move(rule)) {}

  std::string_view name() const override { return label; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override { return {inputs[0]}; }
  void backward(Backward& pass) const override { pass.add_gradient(0, pass.output_gradient()); }
  std::optional<ShardingRule> sharding(const Signature& /*signature*/) const override { return rule; }
  bool is_view() const override { return true; }

  std::string_view label;
  ShardingRule rule;
};

/// Records `body`, which sees to its own sharding, as in JAX's shard_map. The checker takes it for one op
/// called `name`, which has these inputs and the rule that `rule_for` gives.
Tensor record_manually(std::string_view name, const std::vector<Tensor>& inputs,
                       const std::function<ShardingRule(const Signature&)>& rule_for,
                       const std::function<Tensor()>& body, Where where = Where::current());

/// An axis as an index from 0. One that x lacks is a `config` error that names `op` and the call.
size_t axis_index(Tensor x, int axis, std::string_view op, Where where);

/// Throws the `config` error for operands that do not suit an op, with the module and the source line.
[[noreturn]] void refuse_call(const Graph& graph, std::string_view op, std::string_view problem, Where where);

/// Attributes the nodes recorded during its lifetime to a module.
class ModuleScope {
 public:
  ModuleScope(Graph& graph, std::string module, Where caller = {});
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  Graph& graph_;
  std::string outer_;
  Where outer_caller_;
};

/// For passes: the nodes recorded during its lifetime come from where another did.
class OriginScope {
 public:
  OriginScope(Graph& graph, CallSite origin)
      : graph_(graph), outer_(std::exchange(graph.origin, std::move(origin))) {}
  ~OriginScope() { graph_.origin = std::move(outer_); }
  OriginScope(const OriginScope&) = delete;
  OriginScope& operator=(const OriginScope&) = delete;

 private:
  Graph& graph_;
  CallSite outer_;
};

/// Makes the nodes recorded during its lifetime the model's next block, unless they are in one already.
class BlockScope {
 public:
  explicit BlockScope(Graph& graph);
  ~BlockScope();
  BlockScope(const BlockScope&) = delete;
  BlockScope& operator=(const BlockScope&) = delete;

 private:
  Graph& graph_;
  int outer_;
};

}  // namespace lockstep
