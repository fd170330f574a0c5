#include <algorithm>
#include <array>

#include <fnmatch.h>

#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/train/checkpoint/fingerprint.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/run/model.h>
#include <lockstep/train/run/status.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A folder loads only while it has one of these.
constexpr std::array kModelConfigs{"config.json", "adapter_config.json"};

// What transformers, PEFT or sentence-transformers would take for part of the model.
bool belongs_to_a_model(const fs::path& name) {
  constexpr std::array kNames{"model.safetensors",
                              "model-[0-9]*-of-*[0-9].safetensors",
                              "model.safetensors.index.json",
                              "pytorch_model.bin",
                              "pytorch_model-[0-9]*-of-*[0-9].bin",
                              "pytorch_model.bin.index.json",
                              "adapter_model.safetensors",
                              "adapter_model.bin",
                              "generation_config.json",
                              "modules.json",
                              "sentence_bert_config.json",
                              "config_sentence_transformers.json"};
  return TokenizerFiles::is_known_name(name) || std::ranges::count(kProcessorFiles, name) > 0 ||
         std::ranges::any_of(kNames, [&](const char* known) { return fnmatch(known, name.c_str(), 0) == 0; });
}

void remove_model_in(const fs::path& folder) {
  for (const char* name : kModelConfigs) fs::remove(folder / name);
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (belongs_to_a_model(file.filename()) && !is_directory(file)) fs::remove(file);
  }
  std::error_code has_more;
  if (fs::remove(folder / "1_Pooling/config.json", has_more)) fs::remove(folder / "1_Pooling", has_more);
}

void move_files(const fs::path& from, const fs::path& to) {
  std::vector<fs::path> files(fs::recursive_directory_iterator(from), {});
  std::ranges::stable_partition(
      files, [](const fs::path& file) { return std::ranges::count(kModelConfigs, file.filename()) == 0; });
  for (const fs::path& file : files) {
    const fs::path place = to / file.lexically_relative(from);
    is_directory(file) ? void(create_directory(place)) : fs::rename(file, place);
  }
  fs::remove_all(from);
}

constexpr const char* kModelList = ".models";

std::string listed_models(const std::filesystem::path& run) {
  return exists(run / kModelList) ? std::string(MappedFile(run / kModelList).text()) : "";
}

}  // namespace

void publish_model(const fs::path& folder, const std::function<void(const fs::path&)>& write) {
  const fs::path place = resolved_path(folder);
  const bool is_new = !exists(place);
  const fs::path draft =
      (is_new ? place.parent_path() : place) / ("." + place.filename().string() + ".lockstep-draft");
  fs::remove_all(draft);
  fs::create_directories(draft);
  try {
    write(draft);
  } catch (const std::exception&) {
    fs::remove_all(draft);
    throw;
  }
  if (is_new) {
    fs::rename(draft, place);
  } else {
    remove_model_in(place);
    move_files(draft, place);
  }
  sync_directory(draft.parent_path());
}

void start_list_of_models(const std::filesystem::path& run) {
  if (!exists(run / kModelList)) list_model(run, run / "model");
}

void list_model(const std::filesystem::path& run, const std::filesystem::path& draft) {
  const std::optional<std::string> hash = hash_of_weights(draft);
  write_file_atomically(run / kModelList, listed_models(run) + (hash ? *hash + "\n" : ""));
}

void refuse_foreign_model(const std::filesystem::path& run) {
  const std::filesystem::path model = run / "model";
  // An export that was cut short leaves no config.
  if (!exists(run / kModelList) || !(exists(model / "config.json") || exists(model / "adapter_config.json")))
    return;
  const std::optional<std::string> hash = hash_of_weights(model);
  if (hash && listed_models(run).find(*hash) != std::string::npos) return;
  fail(Category::config,
       "{} is not a model that this run wrote\nMove it away, and the same command writes the run's own.",
       model.string());
}

WeightSource weights_newer_than_model(const std::filesystem::path& folder_or_run, const World& world) {
  const bool has_gone_on = model_in(folder_or_run) != folder_or_run && !has_finished(folder_or_run);
  if (!world.holds_on_first(has_gone_on)) return {};
  const std::optional<Checkpoint> checkpoint = find_checkpoint(CheckpointStore(folder_or_run), world);
  if (!checkpoint) return {};
  notice(fmt::format("the run has not finished, so the weights are those of {}", checkpoint->path.string()));
  return whole_weights(checkpoint->metadata(), checkpoint->final_weights());
}

}  // namespace lockstep
