#include <nlohmann/json.hpp>

#include <lockstep/core/settings/text.h>
#include <lockstep/experiment/hugging_face/folder_defaults.h>
#include <lockstep/nn/registries.h>
#include <lockstep/train/checkpoint/adopt_model.h>

namespace lockstep {

ModelRecord adopt_model(const Checkpoint& checkpoint, Config& config, Purpose purpose) {
  const RunIdentity& run = checkpoint.manifest.identity;
  nlohmann::json keys = nlohmann::json::object();
  const std::optional<std::string> task = run.find("model.task");
  if (task && task != name_of(Task::causal_lm)) keys["task"] = *task;
  if (const auto count = run.find("model.num_labels")) keys["num_labels"] = parse_integer(*count).value_or(0);

  ModelMetadata metadata = checkpoint.metadata();
  const Settings stored = Settings::from_json(metadata.config, ModelMetadata::kFileName);
  // Training has its data, whose shape is compared with the rest of the run.
  if (const auto shape = stored.find<Shape>("input_shape"); shape && purpose != Purpose::train)
    keys["input_shape"] = *shape;
  if (!keys.empty()) config.model.inherit(Settings::from_json(keys.dump(), checkpoint.path.string()));

  keep_folder_defaults(metadata, config);

  ModelRecord record = ModelRecord::of(stored, checkpoint.path);
  if (purpose == Purpose::train) record.classes.list = std::move(metadata.classes);
  record.tokenizer = std::move(metadata.tokenizer);
  return record;
}

}  // namespace lockstep
