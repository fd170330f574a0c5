#include <cmath>

#include <nlohmann/json.hpp>

#include <lockstep/experiment/schema/documents.h>

namespace lockstep {
namespace {

using Schema = nlohmann::ordered_json;

Schema default_in_schema(const Setting& value) {
  if (value.kind == Setting::Kind::scalar)
    return value.quoted ? Schema(value.text) : Schema::parse(value.text);
  Schema list = Schema::array();
  for (const Setting& item : value.children) list.push_back(default_in_schema(item));
  return list;
}

Schema schema_of_scalar(const KeyNote& note) {
  using enum KeyNote::Type;
  if (!note.options.empty()) {
    Schema options(note.options);
    options.push_back(nullptr);
    return {{"enum", options}};
  }
  if (note.type == any) return Schema::object();
  // A duration, a size or a name may look like a number.
  if (note.type == text) return {{"type", Schema::array({"string", "number", "null"})}};
  const char* type = note.type == boolean ? "boolean" : note.type == integer ? "integer" : "number";
  Schema schema{{"type", Schema::array({type, "null"})}};
  const Bounds& bounds = note.bounds;
  if (std::isfinite(bounds.low)) schema[bounds.excludes_low ? "exclusiveMinimum" : "minimum"] = bounds.low;
  if (std::isfinite(bounds.high)) schema[bounds.excludes_high ? "exclusiveMaximum" : "maximum"] = bounds.high;
  return schema;
}

Schema schema_of(const KeyNote& note);

Schema schema_of_section(const KeyNote& section) {
  Schema schema{{"type", Schema::array({"object", "null"})},
                {"properties", Schema::object()},
                {"additionalProperties", false}};
  for (const KeyNote& note : section.keys) {
    for (const std::string& name : note.key.names)
      (name == kAnyName ? schema["additionalProperties"] : schema["properties"][name]) = schema_of(note);
  }
  return schema;
}

Schema schema_of(const KeyNote& note) {
  Schema schema = note.type == KeyNote::Type::section ? schema_of_section(note) : schema_of_scalar(note);
  if (note.is_list)
    schema = {{"anyOf", Schema::array({schema, Schema{{"type", "array"}, {"items", schema}}})}};
  const Key& key = note.key;
  if (!key.meaning.empty())
    schema["description"] = key.meaning + (key.when_absent.empty() ? "" : ". If absent: " + key.when_absent);
  if (note.fallback && key.when_absent.empty()) schema["default"] = default_in_schema(*note.fallback);
  return schema;
}

// The section takes any key until its selector says which variant it is.
void add_variants(Schema& section, const KeyNote& selector, const KeySurvey::Choice& choice) {
  section.erase("additionalProperties");
  for (const KeySurvey::Variant& variant : choice.variants) {
    const std::string& name = variant.own.name();
    Schema condition{{"properties", {{choice.selector, {{"const", name}}}}}};
    const bool is_default =
        selector.key.when_absent.empty() && selector.fallback && selector.fallback->text == name;
    if (!is_default) condition["required"] = Schema::array({choice.selector});

    Schema keys = schema_of_section(variant.own);
    for (const auto& shared : section["properties"].items()) keys["properties"][shared.key()] = true;
    keys["additionalProperties"] = !variant.is_complete;
    section["allOf"].push_back(Schema{{"if", condition}, {"then", keys}});
  }
}

}  // namespace

std::string json_schema(const KeySurvey& survey) {
  Schema schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", kSchemaTitle}};
  schema.update(schema_of_section(survey.config));
  for (const KeySurvey::Choice& choice : survey.choices) {
    const KeyNote& section = *survey.config.find(choice.section);
    add_variants(schema["properties"][choice.section], *section.find(choice.selector), choice);
  }
  const KeyNote& optimizer = *survey.config.find("optimizer");
  Schema& group = schema["properties"]["optimizer"]["properties"]["groups"]["additionalProperties"];
  add_variants(group, *optimizer.find("groups")->find(kAnyName)->find("type"),
               *survey.choice_in("optimizer"));
  return schema.dump(2);
}

}  // namespace lockstep
