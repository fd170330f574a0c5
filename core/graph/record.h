#pragma once

#include <string>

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

/// An axis as an index from 0. One that x lacks is a `config` error that names `op` and the call.
size_t axis_index(Tensor x, int axis, std::string_view op, Where where);

/// Throws the `config` error for operands that do not suit an op, with the module and the source line.
[[noreturn]] void refuse_call(const Graph& graph, std::string_view op, std::string_view problem, Where where);

/// Attributes the nodes recorded during its lifetime to a module.
class ModuleScope {
 public:
  ModuleScope(Graph& graph, std::string module);
  ~ModuleScope();
  ModuleScope(const ModuleScope&) = delete;
  ModuleScope& operator=(const ModuleScope&) = delete;

 private:
  Graph& graph_;
  std::string outer_;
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
