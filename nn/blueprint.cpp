#include <lockstep/nn/blueprint.h>

namespace lockstep {

LogicalTensor Blueprint::classified(LogicalTensor tensor) const {
  tensor.is_frozen = options.tuning.freezes(tensor.name);
  if (options.group_of && !tensor.is_frozen && !tensor.is_statistic) tensor.group = options.group_of(tensor);
  return tensor;
}

Parameter Blueprint::declare(ParameterSpec spec) {
  for (const LogicalTensor& tensor : logical_tensors({&spec, 1})) {
    tensor.check_shape();
    // Checkpoints put an @ between a name and a block's place.
    if (tensor.name.empty() || tensor.name.find('@') != std::string::npos)
      fail(Category::config, "a parameter is named '{}', but a name must not be empty or have an @",
           tensor.name);
    if (!names.insert(tensor.name).second)
      fail(Category::config,
           "the model declares {} twice\nTo share a weight, copy its layer or its Parameter.", tensor.name);
  }
  for (Piece& piece : spec.pieces) piece.tensor = classified(std::move(piece.tensor));
  parameters.push_back(std::move(spec));
  return {*this, parameters.size() - 1};
}

DropoutSite Blueprint::dropout_site(double probability) {
  const bool is_in_range = probability >= 0 && probability < 1;  // and so no NaN
  if (!is_in_range)
    fail(Category::config, "a dropout probability is {}, but must be at least 0 and below 1", probability);
  return {static_cast<float>(probability), dropout_sites++};
}

}  // namespace lockstep
