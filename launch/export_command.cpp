#include <lockstep/core/log.h>
#include <lockstep/launch/export_command.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/checkpoint/shelf.h>

namespace lockstep {

void export_checkpoint(const ExportRequest& request) {
  namespace fs = std::filesystem;
  const fs::path folder = request.folder;
  if (folder.empty()) fail(Category::config, "DIR is empty: name the folder to write");
  if (!request.base.empty() && !fs::is_directory(request.base))
    fail(Category::data, "--base is {}, but there is no such folder", request.base);
  if (CheckpointShelf::is_run_or_checkpoint(folder)) {
    fail(Category::config, "{} is a run or a checkpoint\nExport to another folder.", request.folder);
  }
  if (exists(folder) && !is_directory(folder))
    fail(Category::config, "{} is a file, and a model needs a folder", request.folder);
  if (exists(folder) && !fs::is_empty(folder) && !request.force) {
    fail(Category::config,
         "{} is not empty\nWith --force, any model in it is replaced, and other files stay.", request.folder);
  }

  const Checkpoint checkpoint = open_checkpoint(request.source);
  std::optional<ModelCard> card = checkpoint.card();
  if (!card) {
    fail(Category::data,
         "{} does not describe its model\nResume the run for a step, and export the checkpoint that this "
         "writes.",
         checkpoint.path.string());
  }
  if (!request.base.empty()) card->base = fs::absolute(request.base);
  if (std::error_code absent;
      card->base && !card->frozen_fingerprint.empty() && equivalent(folder, *card->base, absent)) {
    fail(Category::config,
         "{} holds the run's frozen weights, which its checkpoints need\nExport to another folder.",
         request.folder);
  }
  write_model_among_files(
      *card, request.ignores_average ? checkpoint.tensors(kWeightKind) : checkpoint.final_weights(), folder,
      request.options);
  say(fmt::format("{} has the {} of step {}", request.folder,
                  request.options.as_adapter ? "adapter" : "model", checkpoint.manifest.milestone.step));
}

}  // namespace lockstep
