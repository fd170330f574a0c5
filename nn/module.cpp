#include <lockstep/nn/module.h>

namespace lockstep {

Scope Scope::operator/(std::string_view child) const {
  Scope inner = *this;
  inner.path_.append(path_.empty() ? "" : ".").append(child);
  return inner;
}

Parameter Scope::declare(ParameterSpec spec) const {
  for (Piece& piece : spec.pieces) piece.tensor.is_frozen = options().tuning.freezes(piece.tensor.name);
  blueprint_->parameters.push_back(std::move(spec));
  return {*blueprint_, blueprint_->parameters.size() - 1};
}

Parameter Scope::replicated(std::string_view name, const Shape& shape, Init init, bool is_partial) const {
  const LogicalTensor tensor{(*this / name).path(), shape, init};
  return declare(
      {shape, {{tensor, {{0, tensor.rows()}, {0, tensor.columns()}}}}, /*sharded=*/false, is_partial});
}

DropoutSite Scope::dropout_site(double probability) const {
  expect(blueprint_->dropout_sites < 65536, "a dropout site's number fits its 16 bits of the counter");
  return {static_cast<float>(probability), blueprint_->dropout_sites++};
}

Tensor Scope::constant(Graph& graph, const std::string& name, const TensorSpec& spec,
                       std::function<void(void*)> fill) const {
  const Recording& recording = blueprint_->recording;
  return {graph, recording.constants->declare(*recording.states, name, spec, std::move(fill))};
}

}  // namespace lockstep
