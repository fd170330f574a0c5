// What Settings says about keys that are wrong, missing or unknown.

#include <algorithm>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>

namespace lockstep {
namespace {

using Kind = Setting::Kind;

constexpr size_t kLongestShownValue = 100;

Category category_of(const Origin& origin) {
  return origin.source == Origin::Source::model_folder ? Category::data : Category::config;
}

std::string from(const Origin& origin) {
  const std::string place = origin.describe();
  return place.empty() ? place : "\nfrom " + place;
}

std::string spell(const Setting& value) {
  if (value.kind == Kind::null) return "null";
  if (value.kind == Kind::scalar) return parse_number(value.text) ? value.text : "'" + value.text + "'";
  std::vector<std::string> items;
  items.reserve(value.children.size());
  for (const Setting& child : value.children) {
    items.push_back(value.kind == Kind::list ? spell(child) : child.key + ": " + spell(child));
  }
  return value.kind == Kind::list ? fmt::format("[{}]", fmt::join(items, ", "))
                                  : fmt::format("{{{}}}", fmt::join(items, ", "));
}

std::string show(const Setting& value) {
  const std::string text = spell(value);
  return text.size() <= kLongestShownValue ? text : text.substr(0, kLongestShownValue) + "...";
}

struct Suggestion {
  std::string dotted_key;
  int cost = std::numeric_limits<int>::max();
};

/// Searches `asked` and the sections below it. Of two equally near keys, one in `home` wins.
void find_nearest(std::string_view name, const Setting& asked, const std::string& prefix,
                  const std::string& home, Suggestion& best) {
  constexpr int kCostOfRelated = 3;
  for (const Setting& known : asked.children) {
    std::optional<int> distance = typo_distance(name, known.key);
    if (!distance && related(name, known.key)) distance = kCostOfRelated;
    if (distance) {
      const int cost = 2 * *distance + (prefix == home ? 0 : 1);
      if (cost < best.cost) best = {prefix + known.key, cost};
    }
    find_nearest(name, known, prefix + known.key + '.', home, best);
  }
}

/// Mistakes of YAML syntax that show up as strange keys.
std::string_view syntax_advice(const Setting& unknown) {
  const auto contains = [&](char letter) { return unknown.key.find(letter) != std::string::npos; };
  if (unknown.kind == Kind::null && parse_number(unknown.key)) {
    return "A comma ends a value inside { }: write decimals as 0.5, thousands as 1000 and a list as [1, 2].";
  }
  if (contains(':') || contains('=')) return "Write `key: value`, with a colon and a space.";
  if (contains('.')) return "Dotted keys are for the command line: in a file, nest them.";
  return {};
}

}  // namespace

void Settings::refuse(const Key& key, std::string_view why) const {
  const std::vector<const Setting*> values = lookup(key);
  if (!values.empty()) {
    const Setting& value = *values[0];
    fail(Category::config, "{} is {}, but {}{}", dotted(value.key), show(value), why, from(value.origin));
  }
  const Setting* answer = answers().find(key.names[0]);
  const bool has_default = answer != nullptr && answer->kind != Kind::null;
  fail(Category::config, "{} is {}, but {}", dotted(key.names[0]),
       has_default ? show(*answer) + " by default" : "not set", why);
}

void Settings::refuse_content(const Setting& value, std::string_view why) const {
  fail(category_of(value.origin), "{} is {}, but {}{}", dotted(value.key), show(value), why,
       from(value.origin));
}

void Settings::refuse_pair(const Setting& first, const Setting& second, std::string_view why) const {
  fail(category_of(first.origin), "{} and {} {}: keep one\n{} is {}, from {}\n{} is {}, from {}",
       dotted(first.key), dotted(second.key), why, first.key, show(first), first.origin.describe(),
       second.key, show(second), second.origin.describe());
}

void Settings::refuse_missing(const Key& key, std::string_view advice) const {
  for (const Setting& value : given().children) {
    if (value.origin.source == Origin::Source::model_folder || asked().find(value.key) != nullptr) continue;
    for (const std::string& name : key.names) {
      if (typo_distance(value.key, name)) {
        fail(Category::config, "unknown key {}{}\nDid you mean {}, which is required?", dotted(value.key),
             from(value.origin), dotted(name));
      }
    }
  }
  const Origin& origin =
      given().origin.source == Origin::Source::model_folder ? given().origin : root().given().origin;
  fail(category_of(origin), "{} is required{}{}{}", dotted(key.names[0]),
       origin.file.empty() ? "" : ", but " + origin.file + " does not set it", advice.empty() ? "" : "\n",
       advice);
}

void Settings::refuse_unknown(const Setting& value) const {
  const std::string_view last_part = std::string_view(value.key).substr(value.key.rfind('.') + 1);
  Suggestion nearest;
  find_nearest(last_part, root().asked(), "", dotted(""), nearest);

  std::string advice(syntax_advice(value));
  if (!nearest.dotted_key.empty()) {
    advice = fmt::format("Did you mean {}?{}{}", nearest.dotted_key, advice.empty() ? "" : " ", advice);
  } else if (advice.empty()) {
    std::vector<std::string_view> names;
    for (const Setting& known : asked().children) names.emplace_back(known.key);
    advice = fmt::format("The keys here are {}.", fmt::join(names, ", "));
  }
  fail(Category::config, "unknown key {}{}\n{}", dotted(value.key), from(value.origin), advice);
}

void Settings::check_unknown() const {
  check_unknown(/*passes_json=*/false);
}

void Settings::check_unknown_outside_json() const {
  check_unknown(/*passes_json=*/true);
}

void Settings::check_unknown(bool passes_json) const {
  const Origin::Source weakest = passes_json ? Origin::Source::config_file : Origin::Source::model_folder;
  for (const Setting& value : given().children) {
    const Setting* question = asked().find(value.key);
    if (question == nullptr) {
      if (value.origin.source >= weakest && !value.is_template) refuse_unknown(value);
    } else if (!question->children.empty()) {
      section(value.key).check_unknown(passes_json);
    }
  }
}

}  // namespace lockstep
