#include <utility>

#include <lockstep/core/graph/record.h>

namespace lockstep {
namespace {

std::vector<TensorSpec> infer_outputs(const Graph& graph, const Node& node) {
  try {
    return node.op->infer(graph.signature_of(node).inputs);
  } catch (Error& error) {
    error.operation = describe_with_source(node.op->name(), node.origin);
    throw;
  }
}

}  // namespace

std::vector<Tensor> record(std::shared_ptr<const Op> op, const std::vector<Tensor>& inputs, Where where) {
  return record_into({}, Write::replace, std::move(op), inputs, where);
}

std::vector<Tensor> record_into(const std::vector<Tensor>& outputs, Write write, std::shared_ptr<const Op> op,
                                const std::vector<Tensor>& inputs, Where where) {
  if (inputs.empty() && outputs.empty()) fail(Category::config, "{} is recorded with no input", op->name());
  Graph& graph = (inputs.empty() ? outputs : inputs).at(0).graph();
  Node node{.op = std::move(op), .origin = graph.origin};
  (node.origin.backward ? node.origin.rule : node.origin.source) = where;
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
      results.push_back(inputs[0].part(0, spec.shape));
    } else {
      results.push_back(Tensor::empty(graph, std::move(spec)));
    }
    node.outputs.push_back(results.back().id());
    node.accumulates.push_back(accumulates);
  }
  graph.nodes.push_back(std::move(node));
  return results;
}

Tensor record_manually(std::string_view name, const std::vector<Tensor>& inputs,
                       const std::function<ShardingRule(const Signature&)>& rule_for,
                       const std::function<Tensor()>& body, Where where) {
  Graph& graph = inputs.at(0).graph();
  const size_t first = graph.nodes.size();
  std::vector<Tensor> operands{body()};
  for (Node& node : std::span(graph.nodes).subspan(first)) node.is_manual = true;

  Signature signature{.outputs = {operands[0].spec()}};
  for (const Tensor& input : inputs) {
    if (input) signature.inputs.push_back(operands.emplace_back(input).spec());
  }
  // The annotation's first input is the body's result, which has no placement.
  ShardingRule rule = rule_for(signature);
  rule.inputs.emplace(rule.inputs.begin());
  if (rule.cut) {
    for (ShardingRule::Piece& piece : rule.cut->pieces) ++piece.input;
  }
  return record(Annotation(name, std::move(rule)), operands, where)[0];
}

size_t axis_index(Tensor x, int axis, std::string_view op, Where where) {
  const auto axes = static_cast<int>(x.shape().size());
  if (axis < -axes || axis >= axes)
    refuse_call(x.graph(), op, fmt::format("{} has no axis {}", to_string(x.spec()), axis), where);
  return axis < 0 ? axis + axes : axis;
}

void refuse_call(const Graph& graph, std::string_view op, std::string_view problem, Where where) {
  CallSite origin = graph.origin;
  origin.source = where;
  Error error(Category::config, fmt::format("{}: {}", op, problem));
  error.operation = describe_with_source(op, origin);
  throw error;
}

ModuleScope::ModuleScope(Graph& graph, std::string module, Where caller)
    : graph_(graph),
      outer_(std::exchange(graph.origin.module, std::move(module))),
      outer_caller_(std::exchange(graph.origin.caller, caller)) {}

ModuleScope::~ModuleScope() {
  graph_.origin.module = std::move(outer_);
  graph_.origin.caller = outer_caller_;
}

BlockScope::BlockScope(Graph& graph) : graph_(graph), outer_(graph.origin.block) {
  if (outer_ == kNoBlock) graph.origin.block = graph.blocks++;
}

BlockScope::~BlockScope() {
  graph_.origin.block = outer_;
}

}  // namespace lockstep
