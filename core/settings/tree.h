#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/settings/settings.h>

namespace lockstep {

/// Where a value was written.
struct Origin {
  /// Each overrides those before it.
  enum class Source { model_folder, config_file, command_line };

  Source source = Source::config_file;
  std::string file;
  int line = 0;  ///< From 1; 0 if unknown.

  /// "run.yaml, line 7" or "the command line".
  std::string describe() const;
};

/// A node of a parsed YAML or JSON document. Scalars stay text, because their reader gives the type.
struct Setting {
  enum class Kind { null, scalar, list, mapping };

  /// A mapping's child, or nullptr.
  const Setting* find(std::string_view name) const;

  /// A mapping's child, added as null if it is new. Any other kind of node first becomes an empty mapping.
  Setting& operator[](std::string_view name);

  /// Lays `top` over this node. Two mappings merge key by key; anything else, null too, replaces.
  void overlay(const Setting& top);

  /// Takes the kind and content of `value`, and keeps its own key.
  void assign(Setting value);

  Kind kind = Kind::null;
  std::string key;  ///< Its name in the mapping that holds it.
  std::string text;
  bool quoted = false;       ///< Whether it is text for certain, even if it looks like a number.
  bool is_template = false;  ///< A top-level value that YAML aliases use, so its key may be anything.
  std::vector<Setting> children;
  Origin origin;
};

/// No config nests deeper, and code that walks a tree may recurse.
constexpr int kMaxSettingDepth = 32;

}  // namespace lockstep
