// The typed side of Settings: from text to values and back.

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/notes.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/text.h>

namespace lockstep {
namespace {

using Kind = Setting::Kind;

/// Why a value is refused, or nothing.
using Objection = std::optional<std::string>;

template <class T>
constexpr bool kIsList = false;
template <class T>
constexpr bool kIsList<std::vector<T>> = true;

Objection check(double value, Bounds bounds) {
  if (bounds.excludes_low ? value <= bounds.low : value < bounds.low) {
    return fmt::format("must be {} {}", bounds.excludes_low ? "above" : "at least", bounds.low);
  }
  if (bounds.excludes_high ? value >= bounds.high : value > bounds.high) {
    return fmt::format("must be {} {}", bounds.excludes_high ? "below" : "at most", bounds.high);
  }
  return std::nullopt;
}

// A node that is not a scalar has no text, so only strings need to look at its kind.

Objection read(const Setting& node, Bounds /*bounds*/, bool& result) {
  const std::optional<bool> value = parse_bool(node.text);
  if (!value) return "must be true or false";
  result = *value;
  return std::nullopt;
}

Objection read(const Setting& node, Bounds bounds, int64_t& result) {
  const std::optional<int64_t> value = parse_integer(node.text);
  if (!value) return why_not_integer(node.text);
  result = *value;
  return check(static_cast<double>(result), bounds);
}

Objection read(const Setting& node, Bounds bounds, double& result) {
  const std::optional<double> value = parse_number(node.text);
  if (!value) return why_not_number(node.text);
  result = *value;
  return check(result, bounds);
}

Objection read(const Setting& node, Bounds /*bounds*/, std::string& result) {
  if (node.kind != Kind::scalar) return "must be text";
  result = node.text;
  return std::nullopt;
}

template <class T>
Objection read(const Setting& node, Bounds bounds, std::vector<T>& result) {
  const bool is_list = node.kind == Kind::list;
  for (size_t i = 0; i < (is_list ? node.children.size() : 1); ++i) {
    T item{};
    if (Objection why = read(is_list ? node.children[i] : node, bounds, item)) {
      return is_list ? fmt::format("item {} {}", i + 1, *why) : why;
    }
    result.push_back(std::move(item));
  }
  return std::nullopt;
}

template <class T>
Setting write(const T& value) {
  if constexpr (kIsList<T>) {
    Setting list{.kind = Kind::list};
    for (const auto& item : value) list.children.push_back(write<typename T::value_type>(item));
    return list;
  } else if constexpr (std::is_same_v<T, double>) {
    return {.kind = Kind::scalar, .text = spell_number(value)};
  } else {
    return {.kind = Kind::scalar, .text = fmt::to_string(value), .quoted = std::is_same_v<T, std::string>};
  }
}

template <class T>
constexpr KeyNote::Type type_of_items() {
  using enum KeyNote::Type;
  if constexpr (kIsList<T>) return type_of_items<typename T::value_type>();
  if (std::is_same_v<T, bool>) return boolean;
  if (std::is_same_v<T, int64_t>) return integer;
  return std::is_same_v<T, double> ? number : text;
}

}  // namespace

template <SettingType T>
std::optional<T> Settings::find(const Key& key, Bounds bounds) const {
  const std::vector<const Setting*> nodes = ask(key);
  own_notes()[key].merge({.type = type_of_items<T>(), .is_list = kIsList<T>, .bounds = bounds});
  std::optional<T> result;
  for (const Setting* node : nodes) {
    T value{};
    if (const Objection why = read(*node, bounds, value)) refuse_content(*node, *why);
    if (result && *result != value) refuse_pair(*nodes[0], *node, "are two names for one key, and differ");
    result = std::move(value);
  }
  if (result) {
    record<T>(key, *result);
  } else if (std::ranges::any_of(key.names, [&](const std::string& name) { return given().find(name); })) {
    // A null that hides an inherited value must hide it on a rerun too.
    answers()[key.names[0]].assign({});
  }
  return result;
}

template <SettingType T>
T Settings::get_unrecorded(const Key& key, const std::type_identity_t<T>& fallback, Bounds bounds) const {
  own_notes()[key].merge({.fallback = write(fallback)});
  return find<T>(key, bounds).value_or(fallback);
}

template <SettingType T>
void Settings::record(const Key& key, const std::type_identity_t<T>& value) const {
  ask(key);
  answers()[key.names[0]].assign(write(value));
}

size_t Settings::choose(const Key& key, const std::vector<std::string_view>& names,
                        std::optional<size_t> fallback) const {
  const std::string options = fmt::format("{}{}", names.size() > 1 ? "one of " : "", fmt::join(names, ", "));
  KeyNote note{.options = std::vector<std::string>(names.begin(), names.end())};
  if (fallback) note.fallback = write(note.options.at(*fallback));
  own_notes()[key].merge(note);
  std::optional<size_t> index = fallback;
  if (const std::optional<std::string> text = find<std::string>(key)) {
    const auto match = std::ranges::find(names, lower_case(*text), lower_case);
    if (match == names.end()) refuse(key, "must be " + options);
    index = match - names.begin();
  }
  if (!index) refuse_missing(key, fmt::format("It must be {}.", options));
  record<std::string>(key, std::string(names[*index]));
  return *index;
}

#define LOCKSTEP_SETTING_TYPE(T)                                                                    \
  template std::optional<T> Settings::find<T>(const Key&, Bounds) const;                            \
  template T Settings::get_unrecorded<T>(const Key&, const std::type_identity_t<T>&, Bounds) const; \
  template void Settings::record<T>(const Key&, const std::type_identity_t<T>&) const;

LOCKSTEP_SETTING_TYPE(bool)
LOCKSTEP_SETTING_TYPE(int64_t)
LOCKSTEP_SETTING_TYPE(double)
LOCKSTEP_SETTING_TYPE(std::string)
LOCKSTEP_SETTING_TYPE(std::vector<bool>)
LOCKSTEP_SETTING_TYPE(std::vector<int64_t>)
LOCKSTEP_SETTING_TYPE(std::vector<double>)
LOCKSTEP_SETTING_TYPE(std::vector<std::string>)

}  // namespace lockstep
