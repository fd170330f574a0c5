#include <lockstep/nn/blueprint.h>

namespace lockstep {

const StateRef& Constants::declare(StateTable& states, const std::string& name, const TensorSpec& spec,
                                   std::function<void(void*)> fill) {
  const auto [table, is_new] = tables_.try_emplace(name + " " + to_string(spec));
  if (is_new) table->second = {states.add(table->first, spec), std::move(fill)};
  return table->second.state;
}

}  // namespace lockstep
