#include <lockstep/core/log.h>
#include <lockstep/data/file.h>
#include <lockstep/data/output_guard.h>
#include <lockstep/launch/export_command.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/checkpoint/shelf.h>
#include <lockstep/train/own_models.h>
#include <lockstep/train/publish_model.h>
#include <lockstep/train/run_status.h>

namespace lockstep {

void export_checkpoint(const ExportRequest& request) {
  namespace fs = std::filesystem;
  const fs::path folder = resolved_path(request.folder);
  if (request.folder.empty()) fail(Category::config, "DIR is empty: name the folder to write");
  if (!request.base.empty() && !fs::is_directory(request.base))
    fail(Category::data, "--base is {}, but there is no such folder", request.base);
  if (CheckpointShelf::is_run_or_checkpoint(folder)) {
    fail(Category::config, "{} is a run or a checkpoint\nExport to another folder.", request.folder);
  }
  check_outside_checkpoints(request.folder);
  const fs::path run = folder.parent_path();
  const bool is_in_a_run = folder.filename() == "model" && read_status(run);
  if (is_in_a_run && *resolved_path(request.source).lexically_relative(run).begin() == "..")
    fail(Category::config, "{} is the model of another run\nExport to another folder.", request.folder);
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
  if (std::error_code absent; card->base && equivalent(folder, *card->base, absent)) {
    fail(Category::config, "{} holds the {}\nExport to another folder.", request.folder,
         card->frozen_fingerprint.empty() ? "model that the run started from"
                                          : "run's frozen weights, which its checkpoints need");
  }
  const BlockSource weights =
      request.ignores_average ? checkpoint.tensors(kWeightKind) : checkpoint.final_weights();
  publish_model(folder, [&](const fs::path& draft) {
    write_model(*card, weights, draft, request.options);
    if (is_in_a_run) list_model(run, draft);
  });
  say(fmt::format("{} has the {} of step {}", request.folder,
                  request.options.as_adapter ? "adapter" : "model", checkpoint.manifest.milestone.step));
}

}  // namespace lockstep
