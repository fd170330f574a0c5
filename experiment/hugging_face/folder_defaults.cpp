#include <nlohmann/json.hpp>

#include <lockstep/data/files/file_pattern.h>
#include <lockstep/data/inspect/file_survey.h>
#include <lockstep/experiment/hugging_face/folder_check.h>
#include <lockstep/experiment/hugging_face/folder_defaults.h>
#include <lockstep/experiment/hugging_face/model_import.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>

namespace lockstep {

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
