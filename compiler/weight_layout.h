#pragma once

#include <lockstep/optim/parameter_store.h>

namespace lockstep {

/// A weight that never changes or travels, in a state of its own: a quantized one, or any in generation.
struct FrozenWeight {
  size_t parameter = 0;
  ParameterSpec spec;
  StateRef state;
};

/// Where one rank holds the parameters that its stage uses.
struct WeightLayout {
  enum class Use { training, evaluation, generation };

  /// `options` are those of the trained weights.
  static WeightLayout of(std::span<const ParameterSpec> parameters,
                         std::span<const std::optional<ParameterUse>> uses, Use use,
                         const ParameterStore::Options& options, const Mesh& mesh, StateTable& states);

  std::vector<FrozenWeight> apart;
  ParameterStore trained;
  ParameterStore frozen;
  ParameterStore statistics;
};

/// A pass that moves a graph's parameters to where they are held.
Graph place_parameters(Graph graph, const WeightLayout& weights);

}  // namespace lockstep
