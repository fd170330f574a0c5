#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/text.h>

namespace lockstep {

/// The things that a config can choose by name: models, losses or optimizers.
template <class T>
class Registry {
 public:
  /// A name that is taken keeps its first entry. Lockstep adds its own after a program's, so a later
  /// release's new entry cannot displace that.
  void add(std::string name, T entry) {
    if (index_of(name) < names_.size()) return;
    names_.push_back(std::move(name));
    entries_.push_back(std::move(entry));
  }

  /// With no fallback the key is required.
  const T& choose(const Settings& settings, const Key& key,
                  std::optional<std::string_view> fallback = {}) const {
    std::optional<size_t> index;
    if (fallback) index = index_of(*fallback);
    return entries_.at(settings.choose(key, {names_.begin(), names_.end()}, index));
  }

 private:
  // A config may use any letter case.
  size_t index_of(std::string_view name) const {
    return std::ranges::find(names_, lower_case(name), lower_case) - names_.begin();
  }

  std::vector<std::string> names_;
  std::vector<T> entries_;
};

}  // namespace lockstep
