#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/launch/cli/export_command.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/checkpoint/store.h>
#include <lockstep/train/run/own_models.h>
#include <lockstep/train/run/publish_model.h>
#include <lockstep/train/run/status.h>

namespace lockstep {

void export_checkpoint(const ExportRequest& request) {
  namespace fs = std::filesystem;
  const fs::path folder = resolved_path(request.folder);
  if (request.folder.empty()) fail(Category::config, "DIR is empty: name the folder to write");
  if (!request.base.empty() && !fs::is_directory(request.base))
    fail(Category::data, "--base is {}, but there is no such folder", request.base);
  if (is_run_or_checkpoint(folder)) {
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
  ModelMetadata metadata = checkpoint.metadata();
  if (!request.base.empty()) metadata.base = fs::absolute(request.base);
  if (std::error_code absent; metadata.base && equivalent(folder, *metadata.base, absent)) {
    fail(Category::config, "{} holds the {}\nExport to another folder.", request.folder,
         metadata.frozen_fingerprint.empty() ? "model that the run started from"
                                             : "run's frozen weights, which its checkpoints need");
  }
  const BlockSource weights =
      request.ignores_average ? checkpoint.tensors(kWeightKind) : checkpoint.final_weights();
  publish_model(folder, [&](const fs::path& draft) {
    write_model(metadata, weights, draft, request.options);
    if (is_in_a_run) list_model(run, draft);
  });
  say(fmt::format("{} has the {} of step {}", request.folder,
                  request.options.as_adapter ? "adapter" : "model", checkpoint.manifest.train_state.step));
}

}  // namespace lockstep
