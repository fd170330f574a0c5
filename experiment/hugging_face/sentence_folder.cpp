#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/file.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>

namespace lockstep {
namespace {

// Python writes and reads numbers, such as Infinity, that JSON lacks. So what is wrong here is left to it.
Settings read_tokenizer_config(const std::filesystem::path& folder) {
  try {
    return read_side_file(folder / "tokenizer_config.json");
  } catch (const Error&) {
    return {};
  }
}

/// The folder's settings. Each file has then been asked for all that Lockstep honours.
struct SentenceSettings {
  explicit SentenceSettings(const std::filesystem::path& folder)
      : model(read_side_file(folder / kSentenceModelFile)),
        encoder(read_side_file(folder / "sentence_bert_config.json")),
        tokenizer(read_tokenizer_config(folder)),
        length(encoder.find<int64_t>("max_seq_length", at_least(1))),
        dimensions(model.find<int64_t>("truncate_dim", at_least(1))),
        lower_cases(encoder.get<bool>("do_lower_case", false)) {
    read_modules(folder);
    // Version 6 saves the limit with the tokenizer, where a huge number stands for none.
    if (const auto limit = tokenizer.find<double>("model_max_length"); !length && limit >= 1 && limit < 1e9)
      length = static_cast<int64_t>(*limit);
    const Settings prompts = model.section("prompts");
    if (const auto name = model.find<std::string>("default_prompt_name"))
      prompt = prompts.is_null(*name) ? "" : prompts.require<std::string>(*name);
  }

  void read_modules(const std::filesystem::path& folder) {
    const std::filesystem::path file = folder / kModulesFile;
    if (!exists(file)) return exists(folder / "1_Pooling") ? read_pooling(folder / "1_Pooling") : void();
    const auto modules = nlohmann::json::parse(MappedFile(file).text(), nullptr, /*allow_exceptions=*/false);
    if (!modules.is_array()) fail(Category::data, "{} is not a JSON list of modules", file.string());
    normalises = false;
    for (const nlohmann::json& entry : modules) {
      const Settings module = Settings::from_json(entry.dump(), file.string());
      const auto type = module.require<std::string>("type");
      const auto path = module.get<std::string>("path", "");
      const std::string name =
          type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : type;
      if (name == "Pooling") {
        read_pooling(folder / path);
      } else if (name == "Normalize") {
        normalises = true;
      } else if (name != "Transformer" || !path.empty()) {
        steps.push_back(name);
      }
    }
  }

  void read_pooling(const std::filesystem::path& module) {
    pooling = read_json_settings(module / "config.json");
    std::vector<std::string> modes = pooling.get<std::vector<std::string>>("pooling_mode", {});
    for (const std::string mode : {"cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens",
                                   "weightedmean_tokens", "lasttoken"}) {
      if (pooling.get<bool>("pooling_mode_" + mode, false)) modes.push_back(mode.substr(0, mode.rfind('_')));
    }
    if (modes.empty()) modes = {"mean"};
    steps.insert(steps.end(), modes.begin(), modes.end());
    pools_prompt = pooling.get<bool>("include_prompt", true);
  }

  Settings model, encoder, tokenizer, pooling;
  std::optional<int64_t> length, dimensions;
  bool lower_cases;
  bool normalises = true;
  bool pools_prompt = true;
  std::string prompt;
  std::vector<std::string> steps;
};

}  // namespace

std::string sentence_pooling(const std::filesystem::path& folder) {
  return fmt::format("{}", fmt::join(SentenceSettings(folder).steps, "+"));
}

std::string sentence_keys(const std::filesystem::path& folder) {
  const SentenceSettings settings(folder);
  nlohmann::json keys = nlohmann::json::object();
  if (settings.length) keys["default_max_length"] = *settings.length;
  if (!settings.prompt.empty()) keys["default_prompt"] = settings.prompt;
  if (!settings.normalises && !settings.steps.empty()) keys["normalize"] = false;
  if (settings.dimensions) keys["truncate_dim"] = *settings.dimensions;
  return keys.dump();
}

SentenceDefaults::SentenceDefaults(const Settings& model) {
  // They are no keys of a user's config, so they must not reach the resolved one.
  const Settings copy = Settings::from_json(model.to_json(), "config.json");
  max_length = copy.find<int64_t>("default_max_length", at_least(1));
  prompt = copy.get<std::string>("default_prompt", "");
}

void check_sentence_settings(const std::filesystem::path& folder) {
  const SentenceSettings settings(folder);
  if (!settings.pools_prompt && !settings.prompt.empty())
    settings.pooling.refuse("include_prompt", "Lockstep pools over all tokens, the default prompt's too");
  // BERT's tokenizer does so by default.
  if (settings.lower_cases && !settings.tokenizer.get<bool>("do_lower_case", true)) {
    settings.encoder.refuse("do_lower_case",
                            "the tokenizer keeps the case. Set it to false, and give texts in lower case");
  }
  refuse_unread_keys(settings.model, FolderFile::sentence_model);
  refuse_unread_keys(settings.encoder, FolderFile::sentence_encoder);
  refuse_unread_keys(settings.pooling, FolderFile::pooling);
}

std::map<std::string, std::string> sentence_files_for(const Settings& model, Task task,
                                                      const std::optional<std::filesystem::path>& folder) {
  auto settings =
      nlohmann::json::parse((folder ? read_side_file(*folder / kSentenceModelFile) : Settings()).to_json());
  std::map<std::string, std::string> files;
  if (task == Task::embedding) {
    settings.erase("truncate_dim");
    if (model.has("truncate_dim")) settings["truncate_dim"] = model.require<int64_t>("truncate_dim");
  } else {
    const bool has_head =
        task == Task::classification || task == Task::multi_label || task == Task::regression;
    if (!has_head || settings["model_type"] != "CrossEncoder" || !exists(folder.value() / kModulesFile))
      return {};
    files[kModulesFile] = MappedFile(folder.value() / kModulesFile).text();
  }
  if (!settings.empty()) files[kSentenceModelFile] = settings.dump(2) + "\n";
  return files;
}

}  // namespace lockstep
