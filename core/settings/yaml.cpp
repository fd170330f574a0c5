#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>

#include <yaml-cpp/emitter.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/core/settings/yaml.h>

namespace lockstep {
namespace {

using Kind = Setting::Kind;

constexpr size_t kMaxFileBytes = size_t{2} << 20;

/// Reads up to a limit rather than by size, so that a pipe such as `<(envsubst < run.yaml)` works too.
std::string read_config_file(const std::filesystem::path& path) {
  std::string text(kMaxFileBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) {
    fail(Category::config, "cannot read the config {}: {}", path.string(), std::strerror(errno));
  }
  text.resize(file.gcount());
  if (text.size() > kMaxFileBytes) {
    fail(Category::config, "{} is over {} MiB, too large for a YAML config", path.string(),
         kMaxFileBytes >> 20);
  }
  return text;
}

bool spells_null(std::string_view text) {
  return text == "~" || lower_case(text) == "null";
}

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// A value in brackets or quotes is YAML. Any other is taken as it stands, so that `*.h5`, `[ab]-*.h5` and
/// `runs/a #2` need no second layer of quotes.
Setting parse_override_value(std::string_view text, const Origin& origin) {
  if (spells_null(text)) return {.origin = origin};
  const std::string ends{text.front(), text.back()};
  if (ends != "[]" && ends != "{}" && ends != "''" && ends != "\"\"") {
    return {.kind = Kind::scalar, .text = std::string(text), .origin = origin};
  }
  try {
    return parse_yaml_tree(std::string(text), origin);
  } catch (Error& error) {
    error.message = fmt::format("in the value '{}': {}", text, error.message);
    throw;
  }
}

void apply_override(Setting& root, std::string_view argument) {
  const Origin origin{.source = Origin::Source::command_line};
  const size_t equals = argument.find('=');
  const std::string_view key = trimmed(argument.substr(0, equals));
  if (equals == std::string_view::npos || key.starts_with('-') ||
      fmt::format(".{}.", key).find("..") != std::string::npos ||
      std::ranges::count(key, '.') >= kMaxSettingDepth) {
    fail(Category::config, "'{}' is not an override: write key.path=value, as in optimizer.lr=3e-4",
         argument);
  }
  const std::string_view value = trimmed(argument.substr(equals + 1));
  // More often an unset shell variable than a wish for the default.
  if (value.empty())
    fail(Category::config, "the override {0}= has no value: to unset it, write {0}=null", key);

  Setting* node = &root;
  for (size_t start = 0; start < key.size();) {
    if (node->kind == Kind::scalar || node->kind == Kind::list) {
      fail(Category::config, "cannot set {}, because {} is not a mapping: give its whole value\nfrom {}", key,
           key.substr(0, start - 1), node->origin.describe());
    }
    const size_t end = std::min(key.find('.', start), key.size());
    const bool is_new = node->find(key.substr(start, end - start)) == nullptr;
    node = &(*node)[key.substr(start, end - start)];
    if (is_new) node->origin = origin;
    start = end + 1;
  }
  node->overlay(parse_override_value(value, origin));
}

/// Whether every YAML parser, of version 1.1 too, reads this as text without quotes.
bool is_plain_word(std::string_view text) {
  const auto is_word_letter = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.' || letter == '/';
  };
  const bool starts_well =
      !text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '/');
  return starts_well && std::ranges::all_of(text, is_word_letter) && !parse_bool(text) && !spells_null(text);
}

void emit(YAML::Emitter& out, const Setting& node) {
  switch (node.kind) {
    case Kind::null:
      out << YAML::Null;
      break;
    case Kind::scalar:
      if (node.quoted && !is_plain_word(node.text)) out << YAML::DoubleQuoted;
      out << node.text;
      break;
    case Kind::list:
      out << YAML::Flow << YAML::BeginSeq;
      for (const Setting& item : node.children) emit(out, item);
      out << YAML::EndSeq;
      break;
    case Kind::mapping:
      if (node.children.empty()) out << YAML::Flow;
      out << YAML::BeginMap;
      for (const Setting& entry : node.children) emit(out << entry.key, entry);
      out << YAML::EndMap;
      break;
  }
}

}  // namespace

Settings load_yaml(const std::filesystem::path& path, const std::vector<std::string>& overrides) {
  return parse_yaml(read_config_file(path), path.string(), overrides);
}

Settings parse_yaml(const std::string& text, const std::string& file,
                    const std::vector<std::string>& overrides) {
  const Origin origin{.file = file};
  Setting root = parse_yaml_tree(text, origin);
  if (root.kind == Kind::null) root.kind = Kind::mapping;
  if (root.kind != Kind::mapping) {
    fail(Category::config, "{} is not a YAML config: expected lines of `key: value`", file);
  }
  root.origin = origin;
  for (const std::string& argument : overrides) apply_override(root, argument);
  return Settings(std::move(root));
}

std::string to_yaml(const Settings& settings) {
  return to_yaml(settings.resolved()) + '\n';
}

std::string to_yaml(const Setting& value) {
  YAML::Emitter out;
  emit(out, value);
  expect(out.good(), "the resolved config can be written as YAML");
  return out.c_str();
}

}  // namespace lockstep
