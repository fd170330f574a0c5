#pragma once

#include <lockstep/core/graph/graph.h>
#include <lockstep/nn/parameter.h>

namespace lockstep {

/// A weight that never changes or travels, in a state of its own: a quantized one, or any in generation.
struct FrozenWeight {
  FrozenWeight(const ParameterSpec& spec, DType precision, StateTable& states)
      : spec(spec), state(states.add(spec.name(), spec.held_as(precision), State::Use::weights)) {}

  ParameterSpec spec;
  StateRef state;
};

}  // namespace lockstep
