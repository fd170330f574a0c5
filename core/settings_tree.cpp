#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include <lockstep/core/settings_tree.h>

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
  for (const Setting& child : top.children) {
    Setting& mine = (*this)[child.key];
    mine.overlay(child);
    mine.origin = child.origin;
  }
}

void Setting::assign(Setting value) {
  value.key = std::move(key);
  *this = std::move(value);
}

}  // namespace lockstep
