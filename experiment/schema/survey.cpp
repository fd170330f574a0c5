#include <algorithm>
#include <functional>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/model_outline.h>
#include <lockstep/experiment/schema/survey.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

using Reader = std::function<void(const Settings&)>;

KeySurvey::Variant probe(const Reader& read, const std::vector<std::string>& overrides) {
  const Settings settings = parse_yaml("", "", overrides);
  try {
    read(settings);
    return {settings.notes()};
  } catch (const Error&) {
    return {settings.notes(), /*is_complete=*/false};
  }
}

KeyNote survey_config() {
  const Reader read = [](const Settings& settings) { read_config(settings); };
  KeyNote config = probe(read, {"data.train=x", "train.steps=1", "finetune.quantize=none"}).own;
  config.merge(probe(read, {fmt::format("data.mixture.{}={{files: x, weight: 1}}", kAnyName),
                            "train.epochs=1", fmt::format("optimizer.groups.{}.match=x", kAnyName)})
                   .own);
  return config;
}

KeySurvey::Variant survey_variant(const Reader& read, const std::string& selector, const std::string& name) {
  const std::string chosen = fmt::format("{}={}", selector, name);
  KeySurvey::Variant variant = probe(read, {chosen});
  if (const KeyNote* task = variant.own.find("task")) {
    for (const std::string& option : std::vector(task->options))
      variant.own.merge(probe(read, {chosen, "task=" + option}).own);
  }
  variant.own.key = name;
  return variant;
}

// The keys that are asked for before the selector is looked at belong to every variant.
void add_choice(KeySurvey& survey, const std::string& section, const std::string& selector,
                const Reader& read) {
  const KeyNote shared = probe(read, {selector + "=?"}).own;
  KeySurvey::Choice choice{section, selector};
  for (const std::string& name : shared.find(selector)->options) {
    KeySurvey::Variant& variant = choice.variants.emplace_back(survey_variant(read, selector, name));
    std::erase_if(variant.own.keys, [&](const KeyNote& key) { return shared.find(key.name()) != nullptr; });
  }
  KeyNote& whole = survey.config[section];
  for (const KeySurvey::Variant& variant : choice.variants)
    std::erase_if(whole.keys, [&](const KeyNote& key) { return variant.own.find(key.name()) != nullptr; });
  whole.merge(shared);
  survey.choices.push_back(std::move(choice));
}

}  // namespace

KeySurvey KeySurvey::take() {
  KeySurvey survey{survey_config()};
  add_choice(survey, "model", "model_type", [](const Settings& model) {
    inherit_from_folder(model);
    Blueprint blueprint{.options = {.shape_of_data = [](Inputs /*inputs*/) { return Shape{32, 32, 3}; }}};
    build_model(model, blueprint);
  });
  add_choice(survey, "loss", "type", [](const Settings& loss) {
    Blueprint blueprint;
    choose_loss(loss, "cross_entropy")(loss, Scope(blueprint));
  });
  add_choice(survey, "optimizer", "type", [](const Settings& optimizer) { Method::read(optimizer); });
  return survey;
}

const KeySurvey::Choice* KeySurvey::choice_in(std::string_view section) const {
  const auto found = std::ranges::find(choices, section, &Choice::section);
  return found == choices.end() ? nullptr : &*found;
}

}  // namespace lockstep
