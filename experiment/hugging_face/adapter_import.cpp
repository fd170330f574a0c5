#include <algorithm>
#include <cmath>
#include <map>

#include <nlohmann/json.hpp>

#include <lockstep/core/settings/tree.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/adapter_import.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/stored_weights.h>

namespace lockstep {
namespace {

constexpr const char* kAdapterWeights = "adapter_model.safetensors";

std::string name_in_model(std::string name) {
  for (const std::string_view wrapper : {"base_model.model.", "base_layer.", "modules_to_save."}) {
    if (const size_t at = name.find(wrapper); at != std::string::npos) name.erase(at, wrapper.size());
  }
  return name;
}

void refuse_variants(const nlohmann::json& keys, const std::filesystem::path& file) {
  const auto is_on = [&](const std::string& key) {
    const nlohmann::json value = keys.value(key, nlohmann::json());
    if (key == "init_lora_weights")  // PEFT changes the base for the others, such as PiSSA
      return value.is_string() && value != "gaussian" && value != "eva" && value != "orthogonal";
    return !value.empty() && value != false && value != "none";
  };
  if (keys.value("peft_type", nlohmann::json()) != "LORA")
    fail(Category::data, "{} is not of a LoRA adapter", file.string());
  for (const char* key :
       {"init_lora_weights", "use_dora", "use_qalora", "rank_pattern", "alpha_pattern", "lora_bias",
        "layer_replication", "trainable_token_indices", "target_parameters", "alora_invocation_tokens"}) {
    if (!is_on(key)) continue;
    fail(Category::data,
         "{} sets {}, which Lockstep cannot train further\nMerge it with PEFT's merge_and_unload, and start "
         "from that.",
         file.string(), key);
  }
}

}  // namespace

void inherit_from_adapter(const Settings& finetune) {
  const Setting* lora = finetune.as_written("lora");
  const Setting* from = lora != nullptr ? lora->find("from") : nullptr;
  if (from == nullptr || from->kind != Setting::Kind::scalar) return;
  const std::filesystem::path folder = find_model(expand_home(from->text));
  if (!is_directory(folder) && lora->find("rank") != nullptr) return;
  const std::filesystem::path file = folder / "adapter_config.json";
  const Settings stored = read_json_settings(file);
  const auto keys = nlohmann::json::parse(stored.to_json());
  refuse_variants(keys, file);

  const auto rank = stored.require<int64_t>("r", at_least(1));
  const double alpha =
      stored.get<double>("lora_alpha", 8) * (stored.get<bool>("use_rslora", false) ? std::sqrt(rank) : 1);
  nlohmann::json section{
      {"lora", {{"rank", rank}, {"alpha", alpha}, {"dropout", stored.get<double>("lora_dropout", 0)}}}};
  const SafetensorsReader weights(folder / kAdapterWeights);
  for (const StoredTensor& tensor : weights.tensors()) {
    const std::string name = name_in_model(tensor.name);
    if (name.ends_with(kLoraDown))
      section["lora"]["targets"].push_back(name.substr(0, name.size() - kLoraDown.size()));
  }
  finetune.inherit(Settings::from_json(section.dump(), file.string()));
}

std::vector<std::string> saved_with_adapter(const ModelOutline& model) {
  std::vector<std::string> names;
  const std::filesystem::path file = find_model(expand_home(model.adapter)) / kAdapterWeights;
  if (model.adapter.empty() || !exists(file)) return names;
  const SafetensorsReader weights(file);
  for (const StoredTensor& stored : weights.tensors()) {
    const auto own = std::ranges::find(model.tensors, name_in_model(stored.name), &LogicalTensor::name);
    if (own != model.tensors.end() && own->is_frozen && !is_adapter(own->name)) names.push_back(own->name);
  }
  return names;
}

WeightSource with_adapter(WeightSource base, const ModelOutline& model) {
  if (model.adapter.empty()) return base;
  const auto file =
      std::make_shared<SafetensorsReader>(find_model(expand_home(model.adapter)) / kAdapterWeights);
  const auto refuse = [&](const std::string& problem) {
    fail(Category::data, "{}\nin {}", problem, file->path().string());
  };
  std::map<std::string, StoredMatrix> found;
  for (const StoredTensor& stored : file->tensors()) {
    std::string name = name_in_model(stored.name);
    const auto& copies = model.traits.folders.copies;
    if (copies.contains(name) && std::ranges::count(model.tensors, name, &LogicalTensor::name) == 0)
      name = copies.at(name);
    const auto own = std::ranges::find(model.tensors, name, &LogicalTensor::name);
    if (own == model.tensors.end())
      refuse(fmt::format("the tensor {} is not part of the model that the config describes", stored.name));
    if (const std::string problem = StoredMatrix{&stored}.mismatch(*own); !problem.empty())
      refuse(problem + (own->is_table ? "\nIf tokens were added, set model.tokenizer." : ""));
    if (own->is_frozen) refuse(fmt::format("{} must not be frozen, since the base lacks its values", name));
    const auto [twin, is_new] = found.try_emplace(name, StoredMatrix{&stored});
    if (!is_new && !std::ranges::equal(twin->second.numbers->bytes, stored.bytes))
      refuse(fmt::format(
          "{} differs from the tensor that it is tied to; set model.tie_word_embeddings=false to keep both",
          stored.name));
  }
  return [base = std::move(base), file, found](const LogicalTensor& tensor, const Rectangle& part,
                                               float* values) {
    found.contains(tensor.name) ? found.at(tensor.name).read(tensor, part, values)
                                : base(tensor, part, values);
  };
}

}  // namespace lockstep
