#include <lockstep/compiler/weight_layout.h>
#include <lockstep/core/passes/simplify.h>

namespace lockstep {

WeightLayout WeightLayout::of(std::span<const ParameterSpec> parameters,
                              std::span<const std::optional<ParameterUse>> uses, Use use,
                              const ParameterStore::Options& options, const Mesh& mesh, StateTable& states) {
  using Uses = std::vector<std::optional<ParameterUse>>;
  Uses trained(uses.size());
  Uses frozen(uses.size());
  Uses statistics(uses.size());
  std::vector<FrozenWeight> apart;
  for (size_t i = 0; i < uses.size(); ++i) {
    const ParameterSpec& spec = parameters[i];
    if (!uses[i]) continue;
    if (spec.quantized || use == Use::generation) {
      apart.push_back({i, spec, states.add(spec.name(), spec.held_as(options.working), State::Use::weights)});
    } else if (spec.leader().is_statistic) {
      statistics[i] = uses[i];
    } else {
      (use == Use::training && !spec.leader().is_frozen ? trained : frozen)[i] = uses[i];
    }
  }
  const int frozen_zero = options.zero == 3 ? 3 : 0;
  return {std::move(apart),
          {parameters, trained, options, mesh, states},
          {parameters,
           frozen,
           {options.working, frozen_zero, options.bucket_bytes, /*is_frozen=*/true},
           mesh,
           states},
          {parameters, statistics, {DType::f32, 0, options.bucket_bytes}, mesh, states}};
}

Graph place_parameters(Graph graph, const WeightLayout& weights) {
  std::map<Storage, Value> homes;
  const auto move_to = [&](size_t parameter, Tensor home) {
    homes[graph.values[graph.parameters[parameter].value].storage] = graph.values[home.id()];
  };
  for (const FrozenWeight& weight : weights.apart) move_to(weight.parameter, {graph, weight.state});
  for (const ParameterStore* store : {&weights.statistics, &weights.trained, &weights.frozen}) {
    const std::vector<ValueId> buckets = store->working().wholes(graph, store->buckets());
    for (size_t i = 0; i < graph.parameters.size(); ++i) {
      const Shape& shape = graph.values[graph.parameters[i].value].spec.shape;
      if (const auto& place = store->place_of(i))
        move_to(i, Tensor(graph, buckets[place->bucket]).part(place->first, shape));
    }
  }
  relocate(graph, homes);
  return graph;
}

}  // namespace lockstep
