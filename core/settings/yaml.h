#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>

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

}  // namespace lockstep
