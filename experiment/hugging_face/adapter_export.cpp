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
  const std::set<std::string> others{"initializer_range",
                                     "task",
                                     "num_labels",
                                     "problem_type",
                                     "pooling",
                                     "normalize",
                                     "truncate_dim",
                                     "input_shape",
                                     "gradient_checkpointing",
                                     "router_aux_loss_coef",
                                     "aux_loss_alpha",
                                     "bias_update_rate",
                                     "quantization_config",
                                     "output_router_logits"};
  return others.contains(key) || std::ranges::count(kInertModelKeys, key) > 0 ||
         key.find("dropout") != std::string::npos || key.ends_with("_pdrop");
}

nlohmann::json keys_of_function(const Settings& config) {
  const ModelOutline model = outline_model(config, {});  // which fills in the defaults
  nlohmann::json keys = nlohmann::json::parse(respell_rope(config.to_json()));
  for (const std::string& key : model.traits.folders.dropped_keys) keys.erase(key);
  return keys;
}

// PEFT builds the base from its own config.json.
void refuse_overrides(const ModelMetadata& metadata) {
  const Settings ours = Settings::from_json(metadata.config, ModelMetadata::kFileName);
  const nlohmann::json trained = keys_of_function(ours);
  const nlohmann::json base = keys_of_function(read_json_settings(metadata.base.value() / "config.json"));
  const auto compare = [&](const Settings& section, const std::string& path, const nlohmann::json& of_run,
                           const nlohmann::json& of_base) {
    for (const KeyNote& note : section.notes().keys) {
      const nlohmann::json ran = of_run.value(note.name(), nlohmann::json());
      const nlohmann::json given = of_base.value(note.name(), nlohmann::json());
      const bool has_grown = note.name() == "vocab_size" && metadata.stored_vocabulary > 0;
      if (ran == given || has_grown || note.name() == "text_config" ||
          leaves_the_base_alone(note.name(), of_run))
        continue;
      fail(Category::config,
           "an adapter cannot hold this model: {}.{} was {}, and PEFT would take {} from {}\n{}", path,
           note.name(), ran.dump(), given.dump(), (*metadata.base / "config.json").string(), kExportMerged);
    }
  };
  compare(ours, "model", trained, base);
  if (trained.contains("text_config") && base.contains("text_config"))
    compare(ours.section("text_config"), "model.text_config", trained["text_config"], base["text_config"]);
}

/// PEFT has the experts' B matrices as one of [outputs, rank, experts].
WeightSource with_experts_last(const LogicalTensor& up, const WeightSource& source) {
  return [up, source](const LogicalTensor& /*joined*/, const Rectangle& part, float* values) {
    const int64_t experts = up.shape[0];
    std::vector<float> own(part.rows.count * up.columns());
    for (int64_t expert = 0; expert < experts; ++expert) {
      source(up, {{expert * up.height() + part.rows.first, part.rows.count}, {0, up.columns()}}, own.data());
      for (int64_t i = 0; i < std::ssize(own); ++i) values[i * experts + expert] = own[i];
    }
  };
}

// PEFT saves whole modules, so it takes an embedding or a head's layer only if all that is in it was trained.
std::optional<std::string> module_to_save(const LogicalTensor& tensor, const ModelOutline& model) {
  const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
  const bool is_whole = std::ranges::all_of(model.tensors, [&](const LogicalTensor& other) {
    return !other.name.starts_with(module + ".") ||
           (!other.is_frozen && other.name.rfind('.') == module.size());
  });
  const bool is_in_head = std::ranges::count(whole_head(model), tensor.name, &LogicalTensor::name) > 0;
  return is_whole && (is_in_head || tensor.is_table) ? std::optional(module) : std::nullopt;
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
  // PEFT unties what it saves, so a tied head needs its own copy.
  for (const auto& [copy, original] : model.traits.folders.copies) {
    const auto table = std::ranges::find(tensors, original, &LogicalTensor::name);
    if (table == tensors.end() || !table->is_table ||
        std::ranges::count(model.tensors, copy, &LogicalTensor::name) > 0)
      continue;
    copies[copy] = *table;
    saved_modules.insert(copy.substr(0, copy.rfind('.')));
  }
  for (const LogicalTensor& tensor : model.tensors) {
    if (!tensor.is_frozen || !tensor.is_table || metadata.stored_vocabulary == 0 ||
        tensor.rows() == metadata.stored_vocabulary)
      continue;
    fail(Category::config, "an adapter cannot hold this model: {} has grown, but was frozen\n{}", tensor.name,
         kExportMerged);
  }
  for (const std::string& layer : adapted_layers(tensors)) {
    if (!any_matches(model.traits.folders.refused_adapters, layer)) continue;
    fail(Category::config,
         "PEFT takes no adapter on {}\n{} Or train with finetune.lora.targets that leave it out.", layer,
         kExportMerged);
  }
  check_base(metadata, model);
  refuse_overrides(metadata);
  for (const LogicalTensor& tensor : fresh_head(*metadata.base, model)) {
    if (!tensor.is_frozen || model.traits.task == Task::embedding) continue;
    fail(Category::config, "an adapter cannot hold this model: {} is neither trained nor in the base\n{}",
         tensor.name, kExportMerged);
  }

  // For this task PEFT expects the classifier among the adapter's tensors.
  const bool classifies =
      std::ranges::any_of(saved_modules,
                          [](const std::string& module) { return module.starts_with("classifier"); }) &&
      model.traits.inputs == Inputs::tokens;
  std::vector<LogicalTensor> of_modules = tensors;
  std::vector<LogicalTensor> of_experts = tensors;
  std::erase_if(of_modules, std::mem_fn(&LogicalTensor::is_stack));
  std::erase_if(of_experts, std::not_fn(&LogicalTensor::is_stack));
  const auto is_conv1d = [](const LogicalTensor& tensor) { return tensor.is_transposed && !tensor.is_stack; };
  using nlohmann::json;
  json keys{{"peft_type", "LORA"},
            {"task_type", model.traits.task == Task::causal_lm ? json("CAUSAL_LM")
                          : classifies                         ? json("SEQ_CLS")
                                                               : json()},
            {"base_model_name_or_path", metadata.base->string()},
            {"r", tuning.lora->rank},
            {"lora_alpha", tuning.lora->alpha},
            {"lora_dropout", of_experts.empty() ? tuning.lora->dropout : 0},
            {"bias", "none"},
            {"fan_in_fan_out", std::ranges::any_of(model.tensors, is_conv1d)},
            {"modules_to_save", saved_modules.empty() ? json() : json(saved_modules)},
            {"target_modules", adapted_layers(of_modules)}};
  if (!of_experts.empty()) keys["target_parameters"] = adapted_layers(of_experts);
  config = keys.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

std::vector<ExportedTensor> Adapter::as_stored(const WeightSource& source, DType dtype) const {
  const std::string prefix = "base_model.model.";
  const std::vector<std::string> layers = adapted_layers(tensors);
  std::vector<ExportedTensor> stored;
  stored.reserve(copies.size() + tensors.size());
  for (const auto& [name, tensor] : copies)
    stored.push_back(ExportedTensor::of(prefix + name, tensor, source, dtype));
  for (const LogicalTensor& tensor : tensors) {
    if (!tensor.is_stack) {
      stored.push_back(ExportedTensor::of(prefix + tensor.name, tensor, source, dtype));
      continue;
    }
    // PEFT wraps the experts' module once for each layer, the last one outermost.
    const std::string layer = tensor.name.substr(0, tensor.name.size() - kLoraDown.size());
    const std::string experts = layer.substr(0, layer.rfind('.'));
    const bool is_inner =
        !layer.ends_with(".down_proj") && std::ranges::count(layers, experts + ".down_proj") > 0;
    const std::string name =
        prefix + experts + (is_inner ? ".base_layer" : "") + tensor.name.substr(layer.size());
    stored.push_back(
        tensor.name.ends_with(kLoraDown)
            ? ExportedTensor::of(name, {tensor.name, {tensor.rows(), tensor.columns()}}, source, dtype)
            : ExportedTensor::of(name, {name, {tensor.height(), tensor.columns() * tensor.shape[0]}},
                                 with_experts_last(tensor, source), dtype));
  }
  return stored;
}

}  // namespace lockstep
