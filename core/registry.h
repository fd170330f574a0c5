#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/settings.h>

namespace lockstep {

/// The things that a config can choose by name: models, losses or optimizers.
template <class T>
class Registry {
 public:
  /// A name that is taken keeps its first entry. Lockstep adds its own after a program's, so a later
  /// release's new entry cannot displace that.
  void add(std::string name, T entry) {
    if (std::ranges::count(names_, name) > 0) return;
    names_.push_back(std::move(name));
    entries_.push_back(std::move(entry));
  }

  /// With no fallback the key is required.
  const T& choose(const Settings& settings, const Key& key,
                  std::optional<std::string_view> fallback = {}) const {
    std::optional<size_t> index;
    if (fallback) index = std::ranges::find(names_, *fallback) - names_.begin();
    return entries_.at(settings.choose(key, {names_.begin(), names_.end()}, index));
  }

 private:
  std::vector<std::string> names_;
  std::vector<T> entries_;
};

}  // namespace lockstep
