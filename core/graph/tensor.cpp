#include <lockstep/core/graph/record.h>

namespace lockstep {

Tensor::Tensor(Graph& graph, int id) : graph_(graph.anchor()), id_(id) {}

Tensor::Tensor(Graph& graph, const StateRef& state)
    : Tensor(graph, graph.add_value({state.spec, {.is_state = true, .index = state.state}, state.offset})) {}

Tensor Tensor::empty(Graph& graph, TensorSpec spec) {
  return {graph, graph.add_temporary(std::move(spec))};
}

Graph& Tensor::graph() const {
  if (graph_ == nullptr)
    fail(Category::config,
         "an absent tensor is used, such as a bias that is off, or the targets in a prediction");
  return GraphAnchor::graph_at(graph_);
}

const TensorSpec& Tensor::spec() const {
  return graph().values[id_].spec;
}

int64_t Tensor::size(int axis) const {
  const auto axes = static_cast<int>(shape().size());
  if (axis < -axes || axis >= axes) fail(Category::config, "{} has no axis {}", to_string(spec()), axis);
  return shape()[axis < 0 ? axis + axes : axis];
}

Tensor Tensor::part(int64_t first, Shape shape) const {
  expect(first >= 0 && first + element_count(shape) <= spec().elements(), "a part lies inside its tensor");
  Value value = graph().values[id_];
  value.offset += static_cast<size_t>(first) * size_of(dtype());
  value.spec.shape = std::move(shape);
  return {graph(), graph().add_value(std::move(value))};
}

}  // namespace lockstep
