#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/tree.h>

namespace lockstep {

/// What the readers of a config have said about one key by asking for it.
struct KeyNote {
  enum class Type { any, boolean, integer, number, text, section };

  const std::string& name() const { return key.names[0]; }

  /// One of a section's keys, or nullptr.
  const KeyNote* find(std::string_view name) const;

  /// The same, but added if it is new. It takes the meaning that `asked` has, unless it has one.
  KeyNote& operator[](const Key& asked);

  /// Adds what another reading of the same key has found out.
  void merge(const KeyNote& other);

  Key key = "";
  Type type = Type::any;
  bool is_list = false;
  Bounds bounds;
  std::vector<std::string> options;
  std::optional<Setting> fallback;
  std::vector<KeyNote> keys;  ///< Of a section, in the order of the questions.
};

}  // namespace lockstep
