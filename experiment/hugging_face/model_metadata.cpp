#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/experiment/hugging_face/generation_export.h>
#include <lockstep/experiment/hugging_face/image_processor.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/sentence_folder.h>
#include <lockstep/experiment/hugging_face/stored_weights.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {
namespace {

using nlohmann::json;

// transformers takes the number of labels from their names, and the loss from the problem's type.
void describe_labels(json& config, const ModelTraits& model, const std::vector<std::string>& names) {
  if (std::ssize(names) == model.outputs || std::ssize(config.value("id2label", json())) != model.outputs) {
    config.erase("id2label");
    config.erase("label2id");
  }
  for (size_t i = 0; std::ssize(names) == model.outputs && i < names.size(); ++i) {
    config["id2label"][std::to_string(i)] = names[i];
    config["label2id"][names[i]] = i;
  }
  config["problem_type"] = model.task == Task::regression ? "regression"
                           : model.task == Task::multi_label || model.outputs == 1
                               ? "multi_label_classification"
                               : "single_label_classification";
}

// transformers wants text, and YAML has left a name such as 007 or true without a type.
void spell_labels(json& config, const Settings& model) {
  const Setting* labels = model.as_written("id2label");
  if (labels == nullptr || labels->children.empty()) return;
  config["id2label"] = config["label2id"] = json::object();
  for (const Setting& label : labels->children) {
    const int64_t index = parse_integer(label.key).value_or(0);
    config["id2label"][std::to_string(index)] = label.text;
    config["label2id"][label.text] = index;
  }
}

json config_of(const Experiment& experiment) {
  const ModelTraits& model = experiment.model.traits;
  json config = json::parse(experiment.config.model.to_json({"from", "tokenizer", "_name_or_path"}));
  // By its age, transformers tells whether a Mistral tokenizer needs mending. Others get ours on export.
  if (config["model_type"] != "mistral") config.erase("transformers_version");
  config.erase("quantization_config");
  for (const std::string& key : model.folders.dropped_keys) config.erase(key);
  spell_labels(config, experiment.config.model);
  config["architectures"] = {model.folders.architecture};
  if (model.task == Task::classification || model.task == Task::multi_label || model.task == Task::regression)
    describe_labels(config, model, experiment.record.output_names(model));
  config.merge_patch(json::parse(experiment.record.config_patch(model)));
  // transformers would pass the key on, whatever head it then trained. Its own keys say as much.
  const bool is_binary = model.task == Task::classification && model.outputs == 1;
  if (!model.folders.base_prefix.empty() && !is_binary) config.erase("task");
  if (model.folders.is_multimodal) config["text_config"].erase("task");
  if (model.task != Task::causal_lm || model.folders.is_multimodal) return config;

  config = json::parse(respell_rope(config.dump(-1, ' ', false, json::error_handler_t::replace)));
  // Left out, they would default to the ids of the family's original tokenizer.
  for (const char* key : {"bos_token_id", "eos_token_id"}) config.emplace(key, nullptr);
  for (const std::string& key : model.folders.null_keys) config.emplace(key, nullptr);
  if (const auto end = experiment.train_data->end_of_text(); end && config["eos_token_id"].is_null())
    config["eos_token_id"] = *end;
  return config;
}

std::string tuning_of(const Config& config) {
  json tuning = json::parse(config.settings.section("finetune").to_json());
  if (!config.tuning.trainable.empty()) tuning["trainable"] = config.tuning.trainable;  // with a new head's
  return tuning.dump(2) + "\n";
}

std::map<std::string, std::string> side_files_of(const Experiment& experiment) {
  const ModelTraits& model = experiment.model.traits;
  if (model.folders.is_multimodal) {
    std::map<std::string, std::string> files;
    for (const char* name : kProcessorFiles) {
      if (const auto path = experiment.model_folder.value() / name; exists(path))
        files[name] = MappedFile(path).text();
    }
    return files;
  }
  if (model.inputs == Inputs::tokens)
    return sentence_files_for(experiment.config.model, model.task, experiment.model_folder);
  // A processor takes pixels, and nothing tells how those would become numbers of another type.
  const ModelRecord::Normalisation& inputs = experiment.record.normalisation.value();
  if (model.folders.base_prefix.empty() || model.channels == 0 || inputs.has_uint8_images != true) return {};
  return {{kPreprocessorFile, image_processor_for(inputs, model.channels)}};
}

// Training changes all of a tensor, so its start stands for it.
std::string fingerprint_of_carried(const std::filesystem::path& base, const FolderConventions& conventions) {
  constexpr size_t kStartBytes = 4096;
  if (conventions.carried.empty() || !is_directory(base)) return "";
  const WeightFolder folder(base);
  Hasher hash;
  bool carries_any = false;
  for (const StoredTensor& stored : folder.tensors()) {
    if (!is_carried(stored.name, conventions)) continue;
    carries_any = true;
    hash.add(stored.bytes.first(std::min(kStartBytes, stored.bytes.size())));
  }
  return carries_any ? hash.hex() : "";
}

json as_binary(const std::string& bytes) {
  return json::binary({bytes.begin(), bytes.end()});
}

std::string from_binary(const json& value) {
  return {value.get_binary().begin(), value.get_binary().end()};
}

// The library's parser recurses without a limit, into containers and into strings of indefinite length.
bool is_shallow_cbor(std::string_view bytes) {
  constexpr size_t kMostLevels = 16;
  enum Major { kBytes = 2, kText, kArray, kMap };
  std::vector<uint64_t> items_left = {1};
  for (size_t place = 0; !items_left.empty() && place < bytes.size();) {
    const auto head = static_cast<uint8_t>(bytes[place++]);
    const int major = head >> 5;
    const int form = head & 31;
    if (form > 27 || items_left.size() > kMostLevels) return false;
    uint64_t count = form < 24 ? form : 0;
    for (int more = form < 24 ? 0 : 1 << (form - 24); more > 0 && place < bytes.size(); --more)
      count = count << 8 | static_cast<uint8_t>(bytes[place++]);
    count = std::min<uint64_t>(count, bytes.size());
    --items_left.back();
    if (major == kBytes || major == kText) place += count;
    if (major == kArray || major == kMap) items_left.push_back(major == kMap ? 2 * count : count);
    while (!items_left.empty() && items_left.back() == 0) items_left.pop_back();
  }
  return true;
}

}  // namespace

ModelMetadata ModelMetadata::of(const Experiment& experiment) {
  const json config = config_of(experiment);
  ModelMetadata metadata{.config = config.dump(-1, ' ', false, json::error_handler_t::replace),
                         .tuning = tuning_of(experiment.config),
                         .side_files = side_files_of(experiment),
                         .classes = experiment.record.classes.list,
                         .stored_vocabulary = experiment.model.stored_vocabulary,
                         .seed = experiment.config.seed};
  const Dataset& data = *experiment.train_data;
  if (data.tokenizer())
    metadata.tokenizer = TokenizerFiles::of_prepared_file(data.first_file(), experiment.config.data.inputs);
  const bool generates = experiment.model.traits.task == Task::causal_lm;
  const std::set<int32_t> turn_ends =
      generates ? find_ends_of_turns(data, metadata.tokenizer) : std::set<int32_t>();
  if (generates) metadata.generation = generation_config_for(experiment, metadata.config, turn_ends);
  if (const std::optional<std::filesystem::path> folder = experiment.tokenizer_folder()) {
    // The data's tokenizer has the chat template that the model is learning.
    const bool learns_template =
        !turn_ends.empty() || metadata.tokenizer.contents.contains("chat_template.jinja");
    if (TokenizerFiles own = TokenizerFiles::of_folder(*folder); !own.empty() && !learns_template)
      metadata.tokenizer = std::move(own);
    if (metadata.tokenizer.contents.contains("chat_template.jinja"))
      metadata.side_files.erase(kProcessorTemplateFile);
  }
  if (experiment.model_folder) {
    metadata.base = absolute(*experiment.model_folder);
    metadata.carried_fingerprint = fingerprint_of_carried(*metadata.base, experiment.model.traits.folders);
  }
  return metadata;
}

std::string ModelMetadata::to_bytes() const {
  json stored{{"config", config},
              {"generation", as_binary(generation)},
              {"finetune", tuning},
              {"tokenizer", json::object()},
              {"tokenizer_model_type", tokenizer.model_type},
              {"base", as_binary(base.value_or("").string())},
              {"classes", classes},
              {"seed", seed},
              {"frozen_fingerprint", frozen_fingerprint}};
  if (!carried_fingerprint.empty()) stored["carried_fingerprint"] = carried_fingerprint;
  if (stored_vocabulary > 0) stored["stored_vocabulary"] = stored_vocabulary;
  for (const auto& [name, bytes] : tokenizer.contents) stored["tokenizer"][name] = as_binary(bytes);
  for (const auto& [name, bytes] : side_files) stored["side_files"][name] = as_binary(bytes);
  std::string bytes;
  json::to_cbor(stored, bytes);
  return bytes;
}

ModelMetadata ModelMetadata::parse(std::string_view bytes, const std::filesystem::path& file) {
  if (!is_shallow_cbor(bytes)) fail(Category::io, "{} is damaged: it nests too deeply", file.string());
  try {
    const json stored = json::from_cbor(bytes);
    if (!stored.at("seed").is_number_unsigned())
      fail(Category::io, "{} is damaged: its seed is not a whole number", file.string());
    ModelMetadata metadata{.config = stored.at("config"),
                           .generation = from_binary(stored.at("generation")),
                           .tuning = stored.at("finetune"),
                           .tokenizer = {.model_type = stored.at("tokenizer_model_type")},
                           .classes = stored.value("classes", std::vector<std::string>()),
                           .stored_vocabulary = stored.value("stored_vocabulary", int64_t{0}),
                           .seed = stored.at("seed"),
                           .frozen_fingerprint = stored.at("frozen_fingerprint"),
                           .carried_fingerprint = stored.value("carried_fingerprint", "")};
    if (const std::string base = from_binary(stored.at("base")); !base.empty()) metadata.base = base;
    for (const auto& [name, contents] : stored.at("tokenizer").items()) {
      if (TokenizerFiles::is_known_name(name)) metadata.tokenizer.contents[name] = from_binary(contents);
    }
    const json side_files = stored.value("side_files", json::object());
    for (const auto& [name, contents] : side_files.items()) {
      if (name == kModulesFile || name == kSentenceModelFile || std::ranges::count(kProcessorFiles, name) > 0)
        metadata.side_files[name] = from_binary(contents);
    }
    return metadata;
  } catch (const json::exception& problem) {
    fail(Category::io, "{} is damaged: {}", file.string(), problem.what());
  }
}

void check_base(const ModelMetadata& metadata, const ModelOutline& model, const Team& team) {
  const bool needs_base = !metadata.frozen_fingerprint.empty() || model.traits.folders.is_multimodal;
  if (needs_base && metadata.base && !is_directory(*metadata.base)) {
    fail(Category::data, "the frozen weights are in {}, which is gone\nName where it is now with --base.",
         metadata.base->string());
  }
  if (frozen_fingerprint(metadata.base, metadata.seed, model, team, metadata.frozen_fingerprint) !=
      metadata.frozen_fingerprint) {
    fail(Category::data, "{} does not hold the frozen weights that this model was trained on",
         metadata.base.value_or("").string());
  }
  if (metadata.base && is_directory(*metadata.base) &&
      fingerprint_of_carried(*metadata.base, model.traits.folders) != metadata.carried_fingerprint) {
    fail(Category::data,
         "{} is not the folder that this model started from, whose untrained tensors an export copies",
         metadata.base->string());
  }
}

}  // namespace lockstep
