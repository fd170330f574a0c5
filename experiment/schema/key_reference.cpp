#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/schema/documents.h>

namespace lockstep {
namespace {

// Limits that only keep an index or a float from overflowing would bury those that matter.
constexpr double kLargestShownLimit = 1e6;

std::string range_in_words(const Bounds& bounds) {
  std::string words;
  if (std::abs(bounds.low) < kLargestShownLimit)
    words += fmt::format(" {} {}", bounds.excludes_low ? ">" : "≥", bounds.low);
  if (bounds.high < kLargestShownLimit)
    words +=
        fmt::format("{} {} {}", words.empty() ? "" : " and", bounds.excludes_high ? "<" : "≤", bounds.high);
  return words;
}

std::string values_in_words(const KeyNote& note) {
  using enum KeyNote::Type;
  if (!note.options.empty()) return fmt::format("`{}`", fmt::join(note.options, "`, `"));
  if (note.type == any) return "";
  if (note.type == section) return "mapping";
  if (note.type == boolean) return "boolean";
  const char* type = note.type == text ? "text" : note.type == integer ? "integer" : "number";
  return fmt::format("{}{}{}", note.is_list ? "list: " : "", type, range_in_words(note.bounds));
}

std::string default_in_words(const KeyNote& note) {
  if (!note.key.when_absent.empty() || !note.fallback) return note.key.when_absent;
  return fmt::format("`{}`", to_yaml(*note.fallback));
}

std::string key_rows(const KeyNote& section, const std::string& prefix, bool has_inner_keys) {
  std::string rows;
  for (const KeyNote& note : section.keys) {
    if (note.key.meaning.empty()) continue;  // only tolerated, since a config.json may have it
    if (!has_inner_keys && note.type == KeyNote::Type::section) continue;
    rows += fmt::format("| `{}{}` | {} | {} | {} |\n", prefix, fmt::join(note.key.names, "` or `"),
                        values_in_words(note), default_in_words(note), note.key.meaning);
    rows += key_rows(note, prefix + note.name() + '.', has_inner_keys);
  }
  return rows;
}

std::string key_table(const KeyNote& section, bool has_inner_keys = true) {
  const std::string rows = key_rows(section, "", has_inner_keys);
  return rows.empty() ? "\nIt has no keys of its own.\n"
                      : "\n| Key | Values | Default | Meaning |\n| --- | --- | --- | --- |\n" + rows;
}

}  // namespace

std::string key_reference(const KeySurvey& survey) {
  std::string page =
      "# Config keys\n\n"
      "`lockstep schema --markdown` prints this page from the code that reads the keys. [Configs](config.md) "
      "has "
      "the syntax and the formulas.\n" +
      key_table(survey.config, /*has_inner_keys=*/false);
  for (const KeyNote& section : survey.config.keys) {
    if (section.type != KeyNote::Type::section) continue;
    page += fmt::format("\n## `{}`\n\n{}.\n{}", section.name(), section.key.meaning, key_table(section));
    const KeySurvey::Choice* choice = survey.choice_in(section.name());
    if (choice == nullptr) continue;
    for (const KeySurvey::Variant& variant : choice->variants)
      page += fmt::format("\n### `{}: {}`\n{}", choice->selector, variant.own.name(), key_table(variant.own));
  }
  page.pop_back();
  return page;
}

}  // namespace lockstep
