#include <utility>

#include <lockstep/core/tensor.h>

namespace lockstep {
namespace {

std::vector<TensorSpec> infer_outputs(const Graph& graph, const Node& node) {
  try {
    return node.op->infer(graph.signature_of(node).inputs);
  } catch (Error& error) {
    const Where& source = node.origin.source;
    error.operation = fmt::format("{}, at {}:{}", describe(node.op->name(), node.origin), source.file_name(),
                                  source.line());
    throw;
  }
}

}  // namespace

Tensor::Tensor(Graph& graph, const StateRef& state)
    : Tensor(graph, graph.add_value({state.spec, {.is_state = true, .index = state.state}, state.offset})) {}

Tensor Tensor::empty(Graph& graph, TensorSpec spec) {
  return {graph, graph.add_temporary(std::move(spec))};
}

Graph& Tensor::graph() const {
  expect(graph_ != nullptr, "the tensor is not absent");
  return *graph_;
}

Tensor Tensor::slice(int64_t first, Shape shape) const {
  expect(first >= 0 && first + element_count(shape) <= spec().elements(), "a slice lies inside its tensor");
  Value part = graph().values[id_];
  part.offset += static_cast<size_t>(first) * size_of(dtype());
  part.spec.shape = std::move(shape);
  return {graph(), graph().add_value(std::move(part))};
}

std::vector<Tensor> record(std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs, Where where) {
  return record_into({}, Write::replace, std::move(op), inputs, where);
}

std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, std::shared_ptr<const Op> op,
                                const std::vector<Tensor>& inputs, Where where) {
  Graph& graph = (inputs.empty() ? outputs : inputs).at(0).graph();
  Node node{.op = std::move(op), .origin = graph.origin};
  // A backward node points at the forward call that it differentiates, not at the gradient rule.
  if (!node.origin.backward) node.origin.source = where;
  for (const Tensor& input : inputs) {
    if (!input) continue;
    expect(&input.graph() == &graph, "the inputs of an op belong to one graph");
    node.inputs.push_back(input.id());
  }

  std::vector<Tensor> results;
  for (TensorSpec& spec : infer_outputs(graph, node)) {
    const size_t index = results.size();
    const bool given = index < outputs.size() && outputs[index];
    const bool accumulates = given && write == Write::accumulate;
    expect(!given || outputs[index].spec() == spec,
           "an op writes to a tensor of its result's type and shape");
    expect(!accumulates || node.op->can_accumulate(index), "the op can accumulate into this output");
    if (given) {
      results.push_back(outputs[index]);
    } else if (node.op->is_view()) {
      results.push_back(inputs[0].slice(0, spec.shape));
    } else {
      results.push_back(Tensor::empty(graph, std::move(spec)));
    }
    node.outputs.push_back(results.back().id());
    node.accumulates.push_back(accumulates);
  }
  graph.nodes.push_back(std::move(node));
  return results;
}

ModuleScope::ModuleScope(Graph& graph, std::string module)
    : graph_(graph), outer_(std::exchange(graph.origin.module, std::move(module))) {}

ModuleScope::~ModuleScope() {
  graph_.origin.module = std::move(outer_);
}

BlockScope::BlockScope(Graph& graph) : graph_(graph), outer_(graph.origin.block) {
  if (outer_ == kNoBlock) graph.origin.block = graph.blocks++;
}

BlockScope::~BlockScope() {
  graph_.origin.block = outer_;
}

}  // namespace lockstep
