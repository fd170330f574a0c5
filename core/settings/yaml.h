#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/tree.h>

namespace lockstep {

/// Reads a config file and lays the overrides, each `key.path=value`, over it in order.
Settings load_yaml(const std::filesystem::path& path, const std::vector<std::string>& overrides = {});

/// The same for a file's content. `file` is its name in messages.
Settings parse_yaml(const std::string& text, const std::string& file,
                    const std::vector<std::string>& overrides = {});

/// The resolved tree as a YAML document that reads back to the same values.
std::string to_yaml(const Settings& settings);

/// One value, with no line break at its end.
std::string to_yaml(const Setting& value);

/// Parses one YAML document, with aliases and merge keys expanded; an empty one is null. Refuses what
/// yaml-cpp lets pass: repeated keys, further documents, unknown tags, and aliases that loop or explode.
Setting parse_yaml_tree(const std::string& text, const Origin& origin);

}  // namespace lockstep
