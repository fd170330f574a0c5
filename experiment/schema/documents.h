#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <lockstep/experiment/schema/survey.h>

// What is written from the survey of the keys.
namespace lockstep {

constexpr const char* kSchemaTitle = "A Lockstep experiment";

/// A JSON Schema, draft 7, for editors.
std::string json_schema(const KeySurvey& survey);

/// The reference as Markdown, which docs/reference/keys.md is a copy of.
std::string key_reference(const KeySurvey& survey);

/// The families that have a starter config.
std::vector<std::string> starter_families();

/// A config for one of them, with each key's meaning as a comment.
std::string starter_config(const KeySurvey& survey, std::string_view family, std::string_view schema_file);

}  // namespace lockstep
