#pragma once

#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/tree.h>

namespace lockstep {

/// Whether the config or the command line gives the key, and not only a model's own files.
inline bool is_the_users(const Settings& settings, std::string_view key) {
  return settings.has(key) && settings.as_written(key)->origin.source != Origin::Source::model_folder;
}

}  // namespace lockstep
