#include <algorithm>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

StateRef StateRef::part(int64_t first, Shape shape) const {
  expect(first >= 0 && first + element_count(shape) <= spec.elements(), "a part lies inside its state");
  return {state, offset + static_cast<size_t>(first) * size_of(spec.dtype), {spec.dtype, std::move(shape)}};
}

StateRef StateTable::add(std::string name, TensorSpec spec, State::Use use) {
  states_.push_back({std::move(name), use, spec.bytes()});
  states_.back().is_on_host = std::ranges::count(uses_on_host_, use) > 0;
  return {static_cast<int>(states_.size()) - 1, 0, std::move(spec)};
}

void StateTable::reserve_slots(int state, int slots, size_t bytes) {
  State& grown = states_.at(state);
  grown.slots = std::max(grown.slots, slots);
  grown.bytes = std::max(grown.bytes, bytes);
}

bool Value::overlaps(const Value& other) const {
  return storage == other.storage && offset < other.offset + other.spec.bytes() &&
         other.offset < offset + spec.bytes();
}

GraphAnchor& GraphAnchor::operator=(const GraphAnchor& other) noexcept {
  if (&other != this) {
    if (*current_ == this) *current_ = nullptr;
    current_ = other.current_;
  }
  anchor();
  return *this;
}

GraphAnchor::~GraphAnchor() {
  if (*current_ == this) *current_ = nullptr;
}

Graph& GraphAnchor::graph_at(GraphAnchor* const* anchor) {
  expect(*anchor != nullptr, "a tensor is used while its graph exists");
  return static_cast<Graph&>(**anchor);
}

ValueId Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_temporary(TensorSpec spec) {
  return add_value({std::move(spec), {.is_state = false, .index = static_cast<int>(values.size())}});
}

Signature Graph::signature_of(const Node& node) const {
  Signature signature{.accumulates = node.accumulates};
  signature.inputs.reserve(node.inputs.size());
  signature.outputs.reserve(node.outputs.size());
  for (const ValueId input : node.inputs) signature.inputs.push_back(values[input].spec);
  for (const ValueId output : node.outputs) signature.outputs.push_back(values[output].spec);
  return signature;
}

bool Graph::conflict(const Node& first, const Node& second) const {
  const auto overlap = [&](const std::vector<ValueId>& some, const std::vector<ValueId>& others) {
    return std::ranges::any_of(some, [&](ValueId one) {
      return std::ranges::any_of(others, [&](ValueId other) { return values[one].overlaps(values[other]); });
    });
  };
  return overlap(first.outputs, second.inputs) || overlap(first.outputs, second.outputs) ||
         overlap(first.inputs, second.outputs);
}

std::string describe(std::string_view op, const CallSite& origin) {
  const std::string_view phase = origin.recomputed ? " (recomputed)" : " (backward)";
  return fmt::format("{}{}{}{}", op, origin.backward ? phase : "", origin.module.empty() ? "" : " in ",
                     origin.module);
}

std::string describe_with_source(std::string_view op, const CallSite& origin) {
  return fmt::format("{}, at {}:{}", describe(op, origin), origin.source.file_name(), origin.source.line());
}

}  // namespace lockstep
