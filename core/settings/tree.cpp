#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>

#include <lockstep/core/settings/tree.h>

namespace lockstep {

std::string Origin::describe() const {
  if (source == Source::command_line) return "the command line";
  return line > 0 ? fmt::format("{}, line {}", file, line) : file;
}

const Setting* Setting::find(std::string_view name) const {
  if (kind != Kind::mapping) return nullptr;
  const auto child = std::ranges::find(children, name, &Setting::key);
  return child == children.end() ? nullptr : &*child;
}

Setting& Setting::operator[](std::string_view name) {
  if (kind != Kind::mapping) assign({.kind = Kind::mapping, .origin = origin});
  const auto child = std::ranges::find(children, name, &Setting::key);
  return child != children.end() ? *child : children.emplace_back(Setting{.key = std::string(name)});
}

void Setting::overlay(const Setting& top) {
  if (kind != Kind::mapping || top.kind != Kind::mapping) return assign(top);
  std::map<std::string, size_t> places;  // id2label can have a key for each of a million classes
  for (size_t place = 0; place < children.size(); ++place) places.emplace(children[place].key, place);
  for (const Setting& child : top.children) {
    const auto [place, is_new] = places.emplace(child.key, children.size());
    Setting& mine = is_new ? children.emplace_back(Setting{.key = child.key}) : children[place->second];
    mine.overlay(child);
    mine.origin = child.origin;
  }
}

void Setting::assign(Setting value) {
  value.key = std::move(key);
  *this = std::move(value);
}

}  // namespace lockstep
