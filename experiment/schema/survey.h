#pragma once

#include <string_view>
#include <vector>

#include <lockstep/core/settings/notes.h>

namespace lockstep {

/// The key of a section whose name is the user's choice.
constexpr std::string_view kAnyName = "NAME";

/// Every key that this program reads, found by running its readers on small configs. So it covers a
/// program's own models, losses and optimizers too.
struct KeySurvey {
  /// The keys that a section has only with one value of its selector.
  struct Variant {
    KeyNote own;              ///< Its name is that value.
    bool is_complete = true;  ///< False if its reader gave up, for want of a key that has no default.
  };
  struct Choice {
    std::string section;
    std::string selector;
    std::vector<Variant> variants;
  };

  static KeySurvey take();

  /// The choice that a section of the top level has, or nullptr.
  const Choice* choice_in(std::string_view section) const;

  KeyNote config;  ///< Without the keys of variants.
  std::vector<Choice> choices;
};

}  // namespace lockstep
