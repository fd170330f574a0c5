#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

bool has_foreign_head(const Settings& model, const ModelTraits& traits) {
  const std::vector<std::string>& known = traits.folders.classes;
  const Setting* named = model.as_written("architectures");
  if (known.empty() || named == nullptr || named->children.empty()) return false;
  return std::ranges::count(known, lower_case(named->children[0].text), lower_case) == 0;
}

void check_folder(const std::filesystem::path& folder, const Settings& model, const ModelTraits& traits,
                  bool trains) {
  if (exists(folder / "adapter_config.json")) {
    fail(Category::data,
         "{} has a PEFT adapter beside its model, which transformers would apply and Lockstep would not\n"
         "Merge it with PEFT's merge_and_unload, or move adapter_config.json away.",
         folder.string());
  }
  if (traits.task == Task::embedding) check_sentence_settings(folder);
  if (traits.inputs != Inputs::tokens) read_image_processor(folder);  // for its refusals
  if (traits.folders.classes.empty()) return;
  refuse_unread_keys(model, FolderFile::config);
  if (traits.folders.is_multimodal) refuse_unread_keys(model.section("text_config"), FolderFile::config);
  if (!has_foreign_head(model, traits)) return;
  if (model.is_set_by_user("task") && (trains || traits.task == Task::embedding)) return;
  model.refuse("architectures",
               fmt::format("Lockstep does not have that class, and would run it as {}. To train the layers "
                           "below its head for another task, set model.task",
                           traits.folders.architecture));
}

void keep_folder_defaults(const ModelMetadata& saved, Config& config) {
  const auto stored = nlohmann::json::parse(saved.config);
  nlohmann::json keys = nlohmann::json::object();
  for (const char* key : kSentenceKeys) {
    if (stored.contains(key)) keys[key] = stored[key];
  }
  if (!keys.empty()) config.model.inherit(Settings::from_json(keys.dump(), ModelMetadata::kFileName));
  // They end with the new head's tensors. A change to the config's own is refused with all other changes.
  config.tuning.trainable =
      Tuning::read(Settings::from_json(saved.tuning, ModelMetadata::kFileName)).trainable;
}

bool train_new_head(const std::filesystem::path& folder, const ModelOutline& model, Config& config) {
  // An embedding model's only head is a pooler that it does not use.
  if (model.traits.task == Task::embedding || std::ranges::none_of(model.tensors, &LogicalTensor::is_frozen))
    return false;
  std::vector<LogicalTensor> head =
      has_foreign_head(config.model, model.traits) ? whole_head(model) : fresh_head(folder, model);
  std::erase_if(head, std::not_fn(&LogicalTensor::is_frozen));
  for (const LogicalTensor& tensor : head) {
    if (any_matches(config.tuning.freeze, tensor.name)) {
      config.settings.section("finetune")
          .refuse("freeze", fmt::format("that covers {}, which {} has not learnt for this task. Freeze less, "
                                        "or name what is to be trained in finetune.trainable",
                                        tensor.name, folder.string()));
    }
    config.tuning.trainable.push_back(tensor.name);
  }
  return !head.empty();
}

void settle_sentences(const std::optional<std::filesystem::path>& folder, bool trains, Config& config) {
  DataConfig& data = config.data;
  const SentenceDefaults defaults(config.model);
  if (defaults.max_length && !data.seq_len && !data.settings.has("truncate")) {
    data.truncate = true;
    data.texts.most_tokens = *defaults.max_length;
    // A text that is cut keeps its [SEP], also in a file that records no tokenizer.
    if (folder && !data.texts.special_tokens) {
      const std::vector<int32_t> special = TokenizerFiles::of_folder(*folder).special_tokens().all;
      if (!special.empty()) data.texts.special_tokens.emplace(special.begin(), special.end());
    }
  }
  if (defaults.prompt.empty()) return;
  std::vector<std::string> patterns = data.eval;
  if (trains) patterns.insert(patterns.end(), data.train.begin(), data.train.end());
  for (const std::string& file : expand_patterns(patterns)) {
    if (!was_prepared_without_prompt(file, data.inputs)) continue;
    fail(Category::data,
         "sentence-transformers gives this model each text after the prompt '{1}', and those in {0} lack it\n"
         "Prepare the file again with --prompt '{1}', or with --prompt '' if the texts have theirs.",
         file, defaults.prompt);
  }
}

}  // namespace lockstep
