#include <lockstep/data/files/file.h>
#include <lockstep/train/checkpoint/contents.h>
#include <lockstep/train/run/own_models.h>

namespace lockstep {
namespace {

constexpr const char* kModelList = ".models";

std::string listed_models(const std::filesystem::path& run) {
  return exists(run / kModelList) ? std::string(MappedFile(run / kModelList).text()) : "";
}

}  // namespace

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

}  // namespace lockstep
