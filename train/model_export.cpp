#include <nlohmann/json.hpp>

#include <lockstep/core/activity.h>
#include <lockstep/data/file.h>
#include <lockstep/data/safetensors.h>
#include <lockstep/train/model_export.h>
#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// transformers 4 ignores `rope_parameters` without a word. Both versions read `rope_theta` and
// `rope_scaling`.
void respell_rope(nlohmann::json& config) {
  nlohmann::json scaling = config.value("rope_scaling", nlohmann::json());
  if (scaling.is_null()) scaling = config.value("rope_parameters", nlohmann::json());
  config.erase("rope_parameters");
  config.erase("rope_scaling");
  if (!scaling.is_object() || scaling.value("rope_type", "default") == "default") return;
  scaling.erase("rope_theta");
  config["rope_scaling"] = scaling;
}

std::string config_json(const Experiment& experiment) {
  const ModelTraits& traits = experiment.traits;
  auto config = nlohmann::json::parse(
      experiment.config.model.to_json({"from", "task", "_name_or_path", "transformers_version"}));
  respell_rope(config);
  config["architectures"] = {traits.folders.architecture};
  config["dtype"] = config["torch_dtype"] = "float32";
  // Left out, they would default to the ids of the family's original tokenizer.
  for (const char* key : {"bos_token_id", "eos_token_id"}) config.emplace(key, nullptr);
  return config.dump(2) + "\n";
}

void write_folder(Replica& replica, const fs::path& folder) {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const LogicalTensor& tensor : replica.experiment.tensors) {
    entries.push_back({tensor.name, {DType::f32, tensor.shape}});
  }
  SafetensorsWriter writer(folder / "model.safetensors", entries, {{"format", "pt"}});
  stream_weights(replica, [&](std::span<const float> values) { writer.append(std::as_bytes(values)); });
  writer.finish();
  write_file_atomically(folder / "config.json", config_json(replica.experiment));
}

}  // namespace

void export_model(Replica& replica, const fs::path& folder) {
  activity::begin("writing the model");
  if (replica.world.is_first()) {
    const fs::path partial = fs::path(folder) += ".partial";
    const fs::path replaced = fs::path(folder) += ".replaced";
    fs::remove_all(partial);
    fs::remove_all(replaced);
    fs::create_directories(partial);
    write_folder(replica, partial);
    if (fs::exists(folder)) fs::rename(folder, replaced);
    fs::rename(partial, folder);
    sync_directory(folder.parent_path());
    fs::remove_all(replaced);
  } else {
    stream_weights(replica, nullptr);
  }
  replica.world.barrier();
}

}  // namespace lockstep
