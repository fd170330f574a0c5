#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>
#include <strings.h>

#include <lockstep/core/error.h>
#include <lockstep/core/settings_text.h>
#include <lockstep/core/settings_tree.h>
#include <lockstep/data/file.h>
#include <lockstep/train/checkpoint/shelf.h>
#include <lockstep/train/config.h>
#include <lockstep/train/model_folder.h>

namespace lockstep {
namespace {

Settings read_json_settings(const std::filesystem::path& file) {
  return Settings::from_json(MappedFile(file).text(), file.string());
}

// All that sentence-transformers does after the encoder, but for normalising: "mean", or "cls+Dense". A model
// that embeds refuses what it cannot do.
std::optional<std::string> sentence_pooling(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "1_Pooling/config.json";
  if (!exists(file)) return std::nullopt;
  const Settings config = read_json_settings(file);
  std::vector<std::string> steps = config.get<std::vector<std::string>>("pooling_mode", {});
  for (const std::string mode : {"cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens",
                                 "weightedmean_tokens", "lasttoken"}) {
    if (config.get<bool>("pooling_mode_" + mode, false)) steps.push_back(mode.substr(0, mode.rfind('_')));
  }
  if (exists(folder / "2_Dense")) steps.emplace_back("Dense");
  return fmt::format("{}", fmt::join(steps, "+"));
}

}  // namespace

Settings read_model_config(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "config.json";
  const auto refuse_if = [&](bool holds, std::string_view problem) {
    if (holds && !exists(file)) fail(Category::data, "{} {}", folder.string(), problem);
  };
  refuse_if(!is_directory(folder),
            "is no folder\n`hf download NAME --local-dir FOLDER` makes one of a model on the Hub.");
  refuse_if(exists(folder / "adapter_config.json"),
            "is a PEFT adapter, and a whole model is needed\nExport its run without --adapter.");
  refuse_if(CheckpointShelf::is_run_or_checkpoint(folder),
            "is a checkpoint or a run, and not a model\n`lockstep export` makes a model of it.");
  const Settings config = read_json_settings(file);
  if (const std::optional<std::string> pooling = sentence_pooling(folder)) {
    const std::string source = (folder / "modules.json").string();
    config.inherit(Settings::from_json(nlohmann::json{{"pooling", *pooling}}.dump(), source));
  }
  return config;
}

std::optional<std::filesystem::path> inherit_from_folder(const Settings& model) {
  std::optional<std::string> folder = model.find<std::string>(
      about("from", "A Hugging Face folder to start from. The other keys then override its config.json"));
  if (!folder) return std::nullopt;
  folder = expand_home(*folder);
  if (!std::filesystem::is_directory(*folder)) {
    fail(Category::data,
         "model.from is {}, but there is no such folder\n"
         "Give a folder with config.json and safetensors weights; `hf download NAME --local-dir FOLDER` "
         "makes one.",
         *folder);
  }
  const Settings stored = read_model_config(*folder);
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

std::optional<int64_t> sentence_length_limit(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "sentence_bert_config.json";
  return exists(file) ? read_json_settings(file).find<int64_t>("max_seq_length", at_least(1)) : std::nullopt;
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

std::filesystem::path model_in(const std::filesystem::path& folder_or_run) {
  const bool is_run = !exists(folder_or_run / "config.json") && exists(folder_or_run / "model");
  return is_run ? folder_or_run / "model" : folder_or_run;
}

}  // namespace lockstep
