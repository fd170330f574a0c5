#pragma once

#include <string>

#include <lockstep/core/settings/tree.h>

namespace lockstep {

/// Parses one YAML document, with aliases and merge keys expanded; an empty one is null. Refuses what
/// yaml-cpp lets pass: repeated keys, further documents, unknown tags, and aliases that loop or explode.
Setting parse_yaml_tree(const std::string& text, const Origin& origin);

}  // namespace lockstep
