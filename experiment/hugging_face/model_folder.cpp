#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <strings.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>

namespace lockstep {

Settings read_json_settings(const std::filesystem::path& file) {
  return Settings::from_json(MappedFile(file).text(), file.string());
}

Settings read_side_file(const std::filesystem::path& file) {
  return exists(file) ? read_json_settings(file) : Settings();
}

Settings read_model_config(const std::filesystem::path& folder, SideFiles side_files) {
  const std::filesystem::path file = folder / "config.json";
  const auto refuse_if = [&](bool holds, std::string_view problem) {
    if (holds && !exists(file)) fail(Category::data, "{} {}", folder.string(), problem);
  };
  refuse_if(!is_directory(folder), "is no folder\n" + how_to_get_model(folder));
  refuse_if(exists(folder / "adapter_config.json"),
            "is a PEFT adapter, and a whole model is needed\nExport its run without --adapter.");
  refuse_if(is_run_or_checkpoint(folder),
            "is a checkpoint or a run, and not a model\n`lockstep export` makes a model of it.");
  Settings config = read_json_settings(file);
  const std::string modules = (folder / "modules.json").string();
  if (const std::string pooling = sentence_pooling(folder); !pooling.empty())
    config.inherit(Settings::from_json(nlohmann::json{{"pooling", pooling}}.dump(), modules));
  if (side_files == SideFiles::read) config.inherit(Settings::from_json(sentence_keys(folder), modules));
  config.inherit(Settings::from_json("{}", file.string()));  // a missing key is blamed on the lowest file
  return config;
}

Settings read_generation_settings(const std::filesystem::path& folder) {
  if (exists(folder / "generation_config.json")) return read_json_settings(folder / "generation_config.json");
  const std::filesystem::path file = folder / "config.json";
  const auto config = nlohmann::json::parse(read_json_settings(file).to_json());
  nlohmann::json keys = nlohmann::json::object();
  for (const auto& item : config.items()) {
    if (steers_generation(item.key()) && !item.value().is_null()) keys[item.key()] = item.value();
  }
  return Settings::from_json(keys.dump(), file.string());
}

std::optional<std::filesystem::path> inherit_from_folder(const Settings& model, SideFiles side_files) {
  std::optional<std::string> folder = model.find<std::string>(
      about("from", "A Hugging Face folder to start from. The other keys then override its config.json"));
  if (!folder) return std::nullopt;
  // The run's own config keeps to this snapshot, whatever is downloaded later.
  if (const auto pinned = pinned_model_name(*folder)) model.record<std::string>("from", *pinned);
  folder = find_model(expand_home(*folder));
  if (!std::filesystem::is_directory(*folder))
    fail(Category::data, "model.from is {}, but there is no such folder\n{}", *folder,
         how_to_get_model(*folder));
  const Settings stored = read_model_config(*folder, side_files);
  const std::string stored_type = stored.get<std::string>("model_type", "");
  const std::string type = model.find<std::string>("model_type").value_or(stored_type);
  if (!stored_type.empty() && strcasecmp(type.c_str(), stored_type.c_str()) != 0) {
    model.refuse("model_type", fmt::format("{} holds a model of the type {}", *folder, stored_type));
  }
  // Mappings merge key by key, so the config's classes would otherwise only rename the folder's first ones.
  const Settings base = Settings::from_json(
      model.has("id2label") ? R"({"id2label": null, "label2id": null, "num_labels": null})" : "{}", *folder);
  base.inherit(stored);
  model.inherit(base);
  return *folder;
}

std::string respell_rope(std::string_view config) {
  using nlohmann::json;
  json keys = json::parse(config);
  json parameters = keys.value("rope_parameters", json());
  // Where types of layer have their own, the older keys cannot say everything.
  const bool is_by_type = parameters.contains("full_attention") || parameters.contains("sliding_attention");
  if (is_by_type) parameters = parameters.value("full_attention", json());
  if (!is_by_type) keys.erase("rope_parameters");
  json scaling = keys.value("rope_scaling", json());
  if (is_by_type && scaling.is_object()) {
    // It has replaced that section in training, and transformers would merge the two.
    keys["rope_parameters"]["full_attention"] = scaling;
    keys["rope_parameters"]["full_attention"]["rope_theta"] = keys.value("rope_theta", json());
  }
  if (scaling.is_null()) scaling = parameters;
  keys.erase("rope_scaling");
  if (scaling.is_object() && scaling.value("rope_type", "default") != "default") {
    scaling.erase("rope_theta");
    keys["rope_scaling"] = scaling;
  }
  return keys.dump();
}

std::vector<std::string> class_names_in(const Settings& model, int64_t classes) {
  const Setting* labels = model.as_written("id2label");
  if (labels == nullptr || std::ssize(labels->children) != classes) return {};
  std::vector<std::string> names(classes);
  for (const Setting& label : labels->children) {
    const int64_t index = parse_integer(label.key).value_or(-1);
    if (index < 0 || index >= classes) return {};
    names[index] = label.text;
  }
  return names;
}

bool is_run_or_checkpoint(const std::filesystem::path& folder) {
  return exists(folder / "manifest.json") || exists(folder / "checkpoints");
}

std::filesystem::path model_in(const std::filesystem::path& folder_or_run) {
  const bool is_run = !exists(folder_or_run / "config.json") && exists(folder_or_run / "model");
  return is_run ? folder_or_run / "model" : folder_or_run;
}

}  // namespace lockstep
