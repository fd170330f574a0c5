#include <lockstep/core/kernel.h>
#include <lockstep/optim/parameter_store.h>

namespace lockstep {

ParameterStore::ParameterStore(std::vector<ParameterSpec> parameters, DType working, StateTable& states)
    : parameters_(std::move(parameters)), offsets_(parameters_.size()) {
  // Aligned in the 16-bit working copy too. The gaps have zero gradients, so they stay zero.
  constexpr int64_t kElementMultiple = kAlignment / 2;
  int64_t end = 0;
  for (const bool decays : {true, false}) {
    for (const bool sharded : {true, false}) {
      Segment segment{decays, sharded, {end, 0}};
      for (size_t i = 0; i < parameters_.size(); ++i) {
        const ParameterSpec& parameter = parameters_[i];
        if ((parameter.shape.size() > 1) != decays || parameter.sharded != sharded) continue;
        offsets_[i] = end;
        segment.slots.push_back(
            {parameter.name(), {end, round_up(element_count(parameter.shape), kElementMultiple)}});
        end = segment.slots.back().elements.end();
      }
      segment.elements.count = end - segment.elements.first;
      if (!segment.slots.empty()) segments_.push_back(std::move(segment));
    }
  }
  master_ = states.add("weights", {DType::f32, {end}});
  working_ = working == DType::f32 ? master_ : states.add("working weights", {working, {end}});
}

StateRef ParameterStore::add_companion(StateTable& states, std::string name) const {
  return states.add(std::move(name), master_.spec);
}

StateRef ParameterStore::part(const StateRef& flat, size_t parameter) const {
  return flat.slice(offsets_.at(parameter), parameters_[parameter].shape);
}

}  // namespace lockstep
