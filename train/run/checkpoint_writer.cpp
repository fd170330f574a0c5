#include <lockstep/core/base/activity.h>
#include <lockstep/experiment/hugging_face/model_export.h>
#include <lockstep/experiment/hugging_face/weight_files.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/run/checkpoint_writer.h>
#include <lockstep/train/run/model.h>

namespace lockstep {

namespace fs = std::filesystem;

CheckpointWriter::CheckpointWriter(Engine& engine, RunFolder& folder, RunIdentity identity,
                                   ModelMetadata metadata, Watchdog& watchdog)
    : folder_(folder),
      identity_(std::move(identity)),
      metadata_(std::move(metadata)),
      watchdog_(watchdog),
      shard_bytes_(engine.experiment.config.checkpoint.model_shard_bytes),
      retention_(engine.experiment.config.checkpoint.keep),
      snapshot_(engine),
      world_(engine.world.duplicate()) {}

void CheckpointWriter::save(const TrainState& train_state) {
  finish();
  activity::begin("copying its state for a checkpoint");
  snapshot_.take();
  saving_ = std::async(std::launch::async, [this, train_state] {
    try {
      write(train_state);
    } catch (const std::exception&) {
      Error error = Error::from_current_exception();
      if (error.category == Category::data) error.category = Category::io;  // reading back what was written
      if (error.category == Category::io)
        error.message += "\nEarlier checkpoints are intact, and the same command resumes the run.";
      error.step = train_state.step;
      watchdog_.fail(error);
    }
  });
  if (!snapshot_.is_copy()) finish();
}

void CheckpointWriter::record_evaluation(const TrainState& train_state) {
  if (!world_.is_first() || !train_state.eval_loss) return;
  folder_.sync_metrics();
  folder_.checkpoints().record_evaluation(train_state.step, *train_state.eval_loss, identity_.eval_data);
  retention_.forget_manifests();
}

void CheckpointWriter::supersede_after(int64_t step) {
  folder_.checkpoints().supersede_after(step);
  retention_.forget_manifests();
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

bool CheckpointWriter::export_model(int64_t step, const std::function<bool()>& stops) {
  activity::begin("writing the model");
  const CheckpointStore& store = folder_.checkpoints();
  const fs::path path = store.path_of(step);
  std::optional<Manifest> manifest =
      Manifest::parse(world_.broadcast(world_.is_first() ? store.manifest_text(step) : ""), path);
  if (!manifest) fail(Category::io, "{} cannot be read back", path.string());
  const ModelMetadata metadata =
      ModelMetadata::parse(world_.broadcast(world_.is_first() ? metadata_.to_bytes() : ""), path);
  WeightSource opened;  // only by the ranks that get a file to write
  const WeightSource weights = [&](const LogicalTensor& tensor, const Rectangle& part, float* values) {
    if (!opened) opened = Checkpoint{path, *manifest}.final_weights();
    opened(tensor, part, values);
  };
  const auto write_with_the_others = [&](const fs::path& draft) {
    const fs::path own =
        folder_.path() / world_.broadcast(draft.lexically_relative(resolved_path(folder_.path())));
    write_model(metadata, weights, own, {.shard_bytes = shard_bytes_, .team = world_.team(), .stops = stops});
  };
  try {
    if (world_.is_first()) {
      refuse_foreign_model(folder_.path());  // one may have come while the run trained
      publish_model(folder_.model(), [&](const fs::path& draft) {
        write_with_the_others(draft);
        list_model(folder_.path(), draft);
      });
    } else {
      write_with_the_others({});
    }
  } catch (const ExportStopped&) {
    return false;
  }
  world_.barrier();
  return true;
}

void CheckpointWriter::write(const TrainState& train_state) {
  const CheckpointStore& store = folder_.checkpoints();
  waits_for_others_ = !world_.is_first();
  const fs::path draft =
      folder_.path() /
      world_.broadcast(world_.is_first()
                           ? store.make_draft(train_state.step).lexically_relative(folder_.path()).string()
                           : "");
  waits_for_others_ = false;
  const FileDigest own = write_shard(draft);
  waits_for_others_ = true;
  Manifest manifest{train_state, identity_, world_.all_gather_values(own)};

  if (world_.is_first()) {
    waits_for_others_ = false;
    const auto put = [&](const char* name, const std::string& bytes) {
      OutputFile file(draft / name);
      file.write(bytes);
      file.finish();
    };
    put(ModelMetadata::kFileName, metadata_.to_bytes());
    manifest.metadata = FileDigest::of(draft / ModelMetadata::kFileName);
    put(Manifest::kFileName, manifest.to_json());
    folder_.sync_metrics();  // a resumed run will not log these steps again
    store.publish(draft, train_state.step);
    // Weights whose last step gave NaNs must not push good ones out of the store.
    if (train_state.update.skipped_in_a_row == 0) retention_.prune(store);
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
