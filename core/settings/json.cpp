// Settings to and from a Hugging Face config.json.

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>

namespace lockstep {
namespace {

using Json = nlohmann::json;
using Kind = Setting::Kind;

// JSON has no infinity. Python writes one all the same, and transformers 5 spells it as an object.
constexpr const char* kInfinity = "3e38";

Setting to_setting(const Json& json, const Origin& origin, int depth) {
  if (depth > kMaxSettingDepth) {
    fail(Category::data, "{} nests more than {} levels deep", origin.file, kMaxSettingDepth);
  }
  if (json == Json{{"__float__", "Infinity"}}) return to_setting(Json::parse(kInfinity), origin, depth);
  Setting node{.origin = origin};
  if (json.is_structured()) {
    node.kind = json.is_object() ? Kind::mapping : Kind::list;
    for (const auto& item : json.items()) {
      node.children.push_back(to_setting(item.value(), origin, depth + 1));
      if (json.is_object()) node.children.back().key = item.key();
    }
  } else if (!json.is_null()) {
    node.kind = Kind::scalar;
    node.quoted = json.is_string();
    node.text = json.is_string() ? json.get<std::string>() : json.dump();
  }
  return node;
}

/// Only an inert key's text has had no reader to give it a type. It gets the one that YAML 1.2 would give it.
Json scalar_to_json(const Setting& node) {
  if (node.quoted) return node.text;
  const std::string word = lower_case(node.text);
  if (word == "true" || word == "false") return word == "true";
  const std::optional<int64_t> integer = parse_integer(word);
  if (integer && (word.starts_with("0x") || word.find_first_of(".e") == std::string::npos)) return *integer;
  if (const std::optional<double> number = parse_number(word)) return *number;
  return node.text;
}

Json to_json_value(const Setting& node) {
  if (node.kind == Kind::null) return nullptr;
  if (node.kind == Kind::scalar) return scalar_to_json(node);
  Json json = node.kind == Kind::list ? Json::array() : Json::object();
  for (const Setting& child : node.children) {
    (node.kind == Kind::list ? json.emplace_back() : json[child.key]) = to_json_value(child);
  }
  return json;
}

}  // namespace

Settings Settings::from_json(std::string_view text, const std::string& file) {
  Json json;
  try {
    std::string lines(text);
    constexpr std::string_view kBare = " Infinity\n";  // which no string can hold
    for (size_t at = 0; (at = lines.find(kBare, at)) != std::string::npos;)
      lines.replace(at + 1, kBare.size() - 2, kInfinity);
    json = Json::parse(lines);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // It starts with "[json.exception.<id>] ".
    fail(Category::data, "{} is not valid JSON: {}", file, what.substr(what.find(' ') + 1));
  }
  if (!json.is_object()) fail(Category::data, "{} must hold a JSON object, not {}", file, json.type_name());
  return Settings(to_setting(json, {.source = Origin::Source::model_folder, .file = file}, 0));
}

std::string Settings::to_json(std::initializer_list<std::string_view> omit) const {
  Json json = to_json_value(resolve(/*keep_json_keys=*/true));
  for (const std::string_view key : omit) json.erase(std::string(key));
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep
