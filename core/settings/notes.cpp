#include <algorithm>

#include <lockstep/core/settings/notes.h>

namespace lockstep {

Key about(Key key, std::string_view meaning, std::string_view when_absent) {
  key.meaning = meaning;
  key.when_absent = when_absent;
  return key;
}

Key may_change(Key key, std::string_view meaning, std::string_view when_absent) {
  key.on_resume = Key::OnResume::allowed;
  return about(std::move(key), meaning, when_absent);
}

Key may_change_with_notice(Key key, std::string_view meaning, std::string_view when_absent) {
  key.on_resume = Key::OnResume::noticed;
  return about(std::move(key), meaning, when_absent);
}

const KeyNote* KeyNote::find(std::string_view name) const {
  const auto found = std::ranges::find(keys, name, &KeyNote::name);
  return found == keys.end() ? nullptr : &*found;
}

KeyNote& KeyNote::operator[](const Key& asked) {
  const auto found = std::ranges::find(keys, asked.names[0], &KeyNote::name);
  if (found == keys.end()) return keys.emplace_back(KeyNote{asked});
  if (found->key.meaning.empty() && !asked.meaning.empty()) found->key = asked;
  return *found;
}

void KeyNote::merge(const KeyNote& other) {
  if (type == Type::any) {
    type = other.type;
    is_list = other.is_list;
    bounds = other.bounds;
  }
  if (options.empty()) options = other.options;
  if (!fallback) fallback = other.fallback;
  for (const KeyNote& inner : other.keys) (*this)[inner.key].merge(inner);
}

}  // namespace lockstep
