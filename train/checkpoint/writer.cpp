#include <lockstep/core/activity.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/checkpoint/writer.h>
#include <lockstep/train/model_export.h>
#include <lockstep/train/own_models.h>
#include <lockstep/train/publish_model.h>

namespace lockstep {

namespace fs = std::filesystem;

CheckpointWriter::CheckpointWriter(Replica& replica, RunFolder& folder, RunIdentity identity, ModelCard card,
                                   Watchdog& watchdog)
    : folder_(folder),
      identity_(std::move(identity)),
      card_(std::move(card)),
      watchdog_(watchdog),
      retention_(replica.experiment.config.checkpoint.keep),
      snapshot_(replica),
      world_(replica.world.duplicate()) {}

void CheckpointWriter::save(const Milestone& milestone) {
  finish();
  activity::begin("copying its state for a checkpoint");
  snapshot_.take();
  saving_ = std::async(std::launch::async, [this, milestone] {
    try {
      write(milestone);
    } catch (const std::exception&) {
      Error error = Error::from_current_exception();
      if (error.category == Category::data) error.category = Category::io;  // reading back what was written
      if (error.category == Category::io)
        error.message += "\nEarlier checkpoints are intact, and the same command resumes the run.";
      error.step = milestone.step;
      watchdog_.fail(error);
    }
  });
  if (!snapshot_.is_copy()) finish();
}

void CheckpointWriter::record_evaluation(const Milestone& milestone) {
  if (!world_.is_first() || !milestone.eval_loss) return;
  folder_.sync_metrics();
  folder_.checkpoints().record_evaluation(milestone.step, *milestone.eval_loss, identity_.eval_data);
}

void CheckpointWriter::finish() {
  if (!saving_.valid()) return;
  activity::begin("writing a checkpoint");
  while (saving_.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    activity::set_depends(waits_for_others_ ? activity::Depends::on_others : activity::Depends::on_itself);
    activity::throw_if_interrupted();
  }
  saving_.get();
}

void CheckpointWriter::export_model(int64_t step) {
  activity::begin("writing the model");
  if (world_.is_first()) {
    const CheckpointShelf& shelf = folder_.checkpoints();
    std::optional<Manifest> manifest = Manifest::parse(shelf.manifest_text(step), shelf.path_of(step));
    if (!manifest) fail(Category::io, "{} cannot be read back", shelf.path_of(step).string());
    const BlockSource weights = Checkpoint{shelf.path_of(step), *std::move(manifest)}.final_weights();
    refuse_foreign_model(folder_.path());  // one may have come while the run trained
    publish_model(folder_.model(), [&](const fs::path& draft) {
      write_model(card_, weights, draft, {});
      list_model(folder_.path(), draft);
    });
  }
  world_.barrier();
}

void CheckpointWriter::write(const Milestone& milestone) {
  const CheckpointShelf& shelf = folder_.checkpoints();
  waits_for_others_ = !world_.is_first();
  const fs::path draft =
      folder_.path() /
      world_.broadcast(world_.is_first()
                           ? shelf.make_draft(milestone.step).lexically_relative(folder_.path()).string()
                           : "");
  waits_for_others_ = false;
  const FileDigest own = write_shard(draft);
  waits_for_others_ = true;
  Manifest manifest{milestone, identity_, world_.all_gather_values(own)};

  if (world_.is_first()) {
    waits_for_others_ = false;
    const auto put = [&](const char* name, const std::string& bytes) {
      OutputFile file(draft / name);
      file.write(bytes);
      file.finish();
    };
    put(ModelCard::kFileName, card_.to_bytes());
    manifest.card = FileDigest::of(draft / ModelCard::kFileName);
    put(Manifest::kFileName, manifest.to_json());
    folder_.sync_metrics();  // a resumed run will not log these steps again
    shelf.publish(draft, milestone.step);
    // Weights whose last step gave NaNs must not push good ones off the shelf.
    if (milestone.update.skipped_in_a_row == 0) retention_.prune(shelf);
  }
  world_.barrier();
}

FileDigest CheckpointWriter::write_shard(const fs::path& draft) {
  const fs::path file = draft / shard_name(world_.rank());
  try {
    snapshot_.write(file);
    return FileDigest::of(file);
  } catch (const Error&) {
    std::error_code ignored;
    fs::remove(file, ignored);  // on a full disk, this makes room for status.json
    throw;
  }
}

}  // namespace lockstep
