#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace lockstep {

struct KeyNote;
struct Setting;

/// The range of a number, or of each number in a list: `at_least(1)`, `above(0)`, `at_least(0).below(1)`.
struct Bounds {
  constexpr Bounds at_most(double limit) const { return {low, limit, excludes_low, false}; }
  constexpr Bounds below(double limit) const { return {low, limit, excludes_low, true}; }

  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;
};

constexpr Bounds at_least(double limit) {
  return {.low = limit};
}

constexpr Bounds above(double limit) {
  return {.low = limit, .excludes_low = true};
}

/// A key's name, or its names: `{"n_embd", "hidden_size"}`. The resolved tree uses the first. An overriding
/// source wins under any of them, and one source may not give them different values.
struct Key {
  Key(const char* name) : names{name} {}
  Key(std::string_view name) : names{std::string(name)} {}
  Key(const std::string& name) : names{name} {}
  Key(std::initializer_list<std::string_view> aliases) : names(aliases.begin(), aliases.end()) {}

  // No part of the API.
  std::vector<std::string> names;
  std::string meaning;
  std::string when_absent;

  /// What happens if a run is resumed with another value. At the top of a config, `as_section` refuses.
  enum class OnResume { as_section, noticed, allowed } on_resume = OnResume::as_section;
};

/// The key with the words that `lockstep schema` and `lockstep init` give it. `when_absent` is for a default
/// that is no one value, such as "the size of the data".
Key about(Key key, std::string_view meaning, std::string_view when_absent = {});

/// The same for a key or a section that may differ when a run is resumed: it does not change what is trained,
/// or the fingerprint of the data speaks for it. Any other key is refused then.
Key may_change(Key key, std::string_view meaning, std::string_view when_absent = {});
Key may_change_with_notice(Key key, std::string_view meaning, std::string_view when_absent = {});

template <class T>
concept SettingScalar = std::same_as<T, bool> || std::same_as<T, int64_t> || std::same_as<T, double> ||
                        std::same_as<T, std::string>;

/// What a key can be read as. A single value is a list of one.
template <class T>
concept SettingType = SettingScalar<T> || (std::same_as<T, std::vector<typename T::value_type>> &&
                                           SettingScalar<typename T::value_type>);

/// A handle on one mapping of a config. It remembers what was asked of it, so the code that reads a config
/// is also its schema: other keys are unknown, and the answers make up the resolved config. Copies and
/// sections share that memory. One thread uses them.
/// A null counts as absent.
class Settings {
 public:
  template <class T>
  using Options = std::initializer_list<std::pair<std::string_view, T>>;

  /// An empty mapping.
  Settings();

  /// The key's value, if it is given. Here and below, a value of another type or out of bounds is an error
  /// that says where it was written.
  template <SettingType T>
  std::optional<T> find(const Key& key, Bounds bounds = {}) const;

  template <SettingType T>
  T get(const Key& key, const std::type_identity_t<T>& fallback, Bounds bounds = {}) const {
    T value = get_unrecorded<T>(key, fallback, bounds);
    record<T>(key, value);
    return value;
  }

  template <SettingType T>
  T require(const Key& key, Bounds bounds = {}) const {
    if (std::optional<T> value = find<T>(key, bounds)) return *std::move(value);
    refuse_missing(key);
  }

  /// The option that the key names, in any letter case. With no fallback the key is required.
  template <class T>
  T choice(const Key& key, Options<T> options, std::optional<std::type_identity_t<T>> fallback = {}) const {
    std::vector<std::string_view> names;
    std::optional<size_t> fallback_index;
    for (const auto& [name, value] : options) {
      if (!fallback_index && fallback && *fallback == value) fallback_index = names.size();
      names.push_back(name);
    }
    return options.begin()[choose(key, names, fallback_index)].second;
  }

  /// The mapping under `key`, which is empty if the key is absent.
  Settings section(const Key& key) const;

  /// Whether the key is given. This alone does not make it known.
  bool has(const Key& key) const;

  /// Whether the config or the command line gives the key, and not only a model's own files.
  bool is_set_by_user(std::string_view key) const;

  /// Whether the key is written as null, for the few keys to which that is not the same as absent.
  bool is_null(std::string_view key) const;

  /// Allows keys that change nothing here. They reach the resolved tree as they were given.
  void accept(std::initializer_list<Key> keys) const;

  /// Puts a value that was worked out, not read, into the resolved tree.
  template <SettingType T>
  void record(const Key& key, const std::type_identity_t<T>& value) const;

  /// Throws "train.steps is 0, but <why>", and where it was written. So `why` reads like "must be even".
  [[noreturn]] void refuse(const Key& key, std::string_view why) const;

  /// Throws because the key is absent, naming a given key that looks like a misspelling of it.
  [[noreturn]] void refuse_missing(const Key& key, std::string_view advice = {}) const;

  /// Refuses a key that nobody asked for, here or in a section below, and suggests the nearest known one.
  /// Keys that came from a config.json pass. Lockstep does this too, once a builder has returned.
  void check_unknown_outside_json() const;

  // The rest is Lockstep's own, and no part of its API.

  explicit Settings(Setting mapping);

  /// Lets no key pass. A section of which nothing has been asked yet is left to its own reader.
  void check_unknown() const;

  /// The keys of the mapping under `key`, as they are written.
  std::vector<std::string> keys_of(std::string_view key) const;

  /// Parses a model folder's config.json. Bad syntax is a `data` error, and so is a key that proves to be
  /// missing, of the wrong type or out of bounds.
  static Settings from_json(std::string_view text, const std::string& file);

  /// Lays this mapping over `base`, in place: `model.inherit(Settings::from_json(...))`.
  void inherit(const Settings& base) const;

  /// As `get`, but an absent key stays out of the resolved tree: for one that only some configs may have.
  template <SettingType T>
  T get_unrecorded(const Key& key, const std::type_identity_t<T>& fallback, Bounds bounds = {}) const;

  /// What has been asked of this mapping so far.
  const KeyNote& notes() const { return own_notes(); }

  /// Of two keys that exclude each other, the one to read, if any: an override of one replaces the other.
  std::optional<std::string> either(const Key& first, const Key& second) const;

  /// The key's value in whatever form it was written, or null.
  const Setting* as_written(std::string_view key) const;

  /// The index of the name that the key gives, as for `choice`.
  size_t choose(const Key& key, const std::vector<std::string_view>& names,
                std::optional<size_t> fallback) const;

  /// Every key that was read, recorded or accepted, with defaults filled in and values in one spelling.
  Setting resolved() const;

  /// The resolved tree as a config.json, less the keys to `omit`. Keys that came from a config.json and
  /// that nobody asked for are passed on.
  std::string to_json(std::initializer_list<std::string_view> omit = {}) const;

 private:
  struct Trees;

  Settings root() const;
  const Setting& given() const;
  Setting& asked() const;
  Setting& answers() const;
  KeyNote& own_notes() const;
  Setting resolve(bool keep_json_keys) const;
  std::string dotted(std::string_view name) const;

  /// The key's values under each of its names, in the strongest source that has it. `ask` makes it known.
  std::vector<const Setting*> lookup(const Key& key) const;
  std::vector<const Setting*> ask(const Key& key) const;

  void check_unknown(bool passes_json) const;
  [[noreturn]] void refuse_unknown(const Setting& value) const;
  [[noreturn]] void refuse_content(const Setting& value, std::string_view why) const;
  [[noreturn]] void refuse_pair(const Setting& first, const Setting& second, std::string_view why) const;

  std::shared_ptr<Trees> trees_;
  std::vector<std::string> path_;
};

}  // namespace lockstep
