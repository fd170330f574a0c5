#include <algorithm>

#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/check/case_graph.h>
#include <lockstep/kernels/ops.h>

namespace lockstep::cases {

std::span<std::byte> HostMemory::bytes_of(const Value& value) {
  Bytes& block = blocks_[value.storage];
  block.resize(std::max(block.size(), value.offset + value.spec.bytes()));
  return std::span(block).subspan(value.offset, value.spec.bytes());
}

Bytes HostMemory::copy_of(const Value& value) {
  const std::span<std::byte> bytes = bytes_of(value);
  return {bytes.begin(), bytes.end()};
}

void HostMemory::store(Tensor tensor, const Values& values) {
  std::ranges::copy(encode(values, tensor.dtype()), bytes_of(tensor.graph().values[tensor.id()]).data());
}

Array HostMemory::load(Tensor tensor) {
  return {tensor.spec(), decode(copy_of(tensor.graph().values[tensor.id()]), tensor.dtype())};
}

Call HostMemory::call_of(const Graph& graph, const Node& node) {
  Call call{node.op.get(), graph.signature_of(node)};
  for (const ValueId input : node.inputs) call.inputs.push_back(copy_of(graph.values[input]));
  for (const ValueId output : node.outputs) call.outputs.push_back(copy_of(graph.values[output]));
  return call;
}

void HostMemory::store_outputs(const Graph& graph, const Node& node, const std::vector<Bytes>& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i)
    std::ranges::copy(outputs[i], bytes_of(graph.values[node.outputs[i]]).data());
}

CaseGraph::CaseGraph(const OpCase& row) : random(row.op + row.name), gradients(row.inputs.size()) {
  const auto draw = [&](const Input& input, Tensors& tensors, Arrays& arrays) {
    Values values(input.spec.elements());
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = input.element(i, random);
    tensors.push_back(Tensor::empty(graph, input.spec));
    arrays.push_back({input.spec, rounded(values, input.spec.dtype)});
    initial.store(tensors.back(), arrays.back().values);
  };
  for (const Input& input : row.inputs) draw(input, inputs, input_values);
  results = row.record(inputs);
  forward_nodes = graph.nodes.size();
  if (row.differentiated.empty()) return;

  Tensors outputs;
  for (const size_t result : row.differentiated) {
    const Tensor output = outputs.emplace_back(results.at(result));
    draw(normal(output.dtype(), output.shape()), seeds, seed_values);
  }
  std::vector<Leaf> leaves;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!row.inputs[i].varies) continue;
    gradients[i] = Tensor::empty(graph, {DType::f32, inputs[i].shape()});
    leaves.push_back({inputs[i], gradients[i]});
  }
  const Tensor root = with_gradient(outputs[0], outputs, [&](Backward& pass) {
    for (size_t i = 0; i < seeds.size(); ++i) pass.add_gradient(i + 1, seeds[i]);
  });
  differentiate(root, seeds[0], leaves);
}

}  // namespace lockstep::cases
