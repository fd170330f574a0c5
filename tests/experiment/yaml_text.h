#pragma once

#include <string>
#include <vector>

#include <lockstep/core/settings/yaml.h>

namespace lockstep {

/// The settings of a run.yaml with this text.
inline Settings yaml(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return parse_yaml(text, "run.yaml", overrides);
}

}  // namespace lockstep
