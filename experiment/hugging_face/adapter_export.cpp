#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/core/settings/notes.h>
#include <lockstep/experiment/hugging_face/adapter_export.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {
namespace {

constexpr std::string_view kExportMerged = "Export it without --adapter.";

// Keys that act only in training, or that describe the head, which whoever loads an adapter chooses.
bool leaves_the_base_alone(const std::string& key, const nlohmann::json& config) {
  if (key == "max_position_embeddings") {
    // These scalings take defaults from it. Where positions are learnt, the weights' shapes speak for it.
    const std::string scaling = config.value("/rope_scaling/rope_type"_json_pointer, "default");
    return scaling == "default" || scaling == "linear" || scaling == "llama3";
  }
  const std::set<std::string> others{"initializer_range", "task",        "num_labels",
                                     "problem_type",      "pooling",     "normalize",
                                     "truncate_dim",      "input_shape", "gradient_checkpointing"};
  return others.contains(key) || std::ranges::count(kInertModelKeys, key) > 0 ||
         key.find("dropout") != std::string::npos || key.ends_with("_pdrop");
}

nlohmann::json keys_of_function(const Settings& config) {
  outline_model(config, {});  // which fills in the defaults
  return nlohmann::json::parse(respell_rope(config.to_json()));
}

// PEFT builds the base from its own config.json.
void refuse_overrides(const ModelMetadata& metadata) {
  const Settings ours = Settings::from_json(metadata.config, ModelMetadata::kFileName);
  const nlohmann::json trained = keys_of_function(ours);
  const nlohmann::json base = keys_of_function(read_json_settings(metadata.base.value() / "config.json"));
  for (const KeyNote& note : ours.notes().keys) {
    const nlohmann::json ran = trained.value(note.name(), nlohmann::json());
    const nlohmann::json given = base.value(note.name(), nlohmann::json());
    if (ran == given || leaves_the_base_alone(note.name(), trained)) continue;
    fail(Category::config,
         "an adapter cannot hold this model: model.{} was {}, and PEFT would take {} from {}\n{}",
         note.name(), ran.dump(), given.dump(), (*metadata.base / "config.json").string(), kExportMerged);
  }
}

// PEFT saves whole modules, so it takes a head's layer only if all that is in it was trained.
std::optional<std::string> module_to_save(const LogicalTensor& tensor, const ModelOutline& model) {
  const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
  const bool is_whole = std::ranges::all_of(model.tensors, [&](const LogicalTensor& other) {
    return !other.name.starts_with(module + ".") ||
           (!other.is_frozen && other.name.rfind('.') == module.size());
  });
  const bool is_in_head = std::ranges::count(whole_head(model), tensor.name, &LogicalTensor::name) > 0;
  return is_whole && is_in_head ? std::optional(module) : std::nullopt;
}

}  // namespace

Adapter::Adapter(const ModelMetadata& metadata, const ModelOutline& model, const Tuning& tuning,
                 bool allows_exact_base) {
  if (!tuning.lora) fail(Category::config, "there is no adapter: the run has no finetune.lora");
  if (!metadata.base) {
    fail(Category::config, "an adapter needs a base, and this run drew its frozen weights at random\n{}",
         kExportMerged);
  }
  if (tuning.quantization && !allows_exact_base) {
    fail(
        Category::config,
        "the adapter was trained on quantized weights, and PEFT would add it to the exact ones\n{} Or accept "
        "the difference with --allow-exact-base.",
        kExportMerged);
  }
  std::set<std::string> saved_modules;
  for (const LogicalTensor& tensor : model.tensors) {
    if (!tensor.is_frozen) tensors.push_back(tensor);
    if (is_adapter(tensor.name) != tensor.is_frozen) continue;
    const std::optional<std::string> module = tensor.is_frozen ? std::nullopt : module_to_save(tensor, model);
    if (!module) {
      fail(Category::config, "an adapter cannot hold this model: {} was {}\n{}", tensor.name,
           tensor.is_frozen ? "frozen" : "trained too", kExportMerged);
    }
    saved_modules.insert(*module);
  }
  check_base(metadata, model);
  refuse_overrides(metadata);
  for (const LogicalTensor& tensor : fresh_head(*metadata.base, model)) {
    if (!tensor.is_frozen || model.traits.task == Task::embedding) continue;
    fail(Category::config, "an adapter cannot hold this model: {} is neither trained nor in the base\n{}",
         tensor.name, kExportMerged);
  }

  // For this task PEFT expects the classifier among the adapter's tensors.
  const bool classifies = saved_modules.contains("classifier");
  using nlohmann::json;
  const json keys{{"peft_type", "LORA"},
                  {"task_type", model.traits.task == Task::causal_lm ? json("CAUSAL_LM")
                                : classifies                         ? json("SEQ_CLS")
                                                                     : json()},
                  {"base_model_name_or_path", metadata.base->string()},
                  {"r", tuning.lora->rank},
                  {"lora_alpha", tuning.lora->alpha},
                  {"lora_dropout", tuning.lora->dropout},
                  {"bias", "none"},
                  {"fan_in_fan_out", std::ranges::any_of(model.tensors, &LogicalTensor::is_transposed)},
                  {"modules_to_save", saved_modules.empty() ? json() : json(saved_modules)},
                  {"target_modules", adapted_layers(tensors)}};
  config = keys.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep
