#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/file.h>
#include <lockstep/experiment/hugging_face/base_folder.h>
#include <lockstep/nn/registries.h>
#include <lockstep/train/checkpoint/reader.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A file that cannot be read may be sound, so that is no reason to pass over its checkpoint.
template <class Read>
auto or_try_again_later(const Read& read) {
  try {
    return read();
  } catch (const std::exception&) {
    Error error(Category::io,
                Error::from_current_exception().message +
                    "\nThe checkpoint may be sound, so it stays. The same command tries again.");
    error.recoverable = true;
    throw error;
  }
}

std::string damage_to(const fs::path& file, const FileDigest& recorded) {
  const std::string name = file.filename();
  if (!or_try_again_later([&] { return fs::exists(file); })) return name + " is missing";
  const FileDigest found = or_try_again_later([&] { return FileDigest::of(file); });
  if (found.bytes != recorded.bytes)
    return fmt::format("{} has {} bytes and should have {}", name, found.bytes, recorded.bytes);
  return found.checksum == recorded.checksum ? "" : name + " fails its checksum";
}

// Empty if there is none.
std::string find_damage(const fs::path& checkpoint, const Manifest& manifest, const World& world) {
  std::string own =
      world.is_first() ? damage_to(checkpoint / ModelMetadata::kFileName, manifest.metadata) : "";
  for (size_t i = world.rank(); i < manifest.shards.size() && own.empty(); i += world.size()) {
    own = damage_to(checkpoint / shard_name(i), manifest.shards[i]);
  }
  return std::ranges::max(world.all_gather(own));
}

}  // namespace

WeightSource Checkpoint::tensors(std::string_view kind) const {
  return ShardIndex::source_of(
      index ? index : std::make_shared<ShardIndex>(path, manifest.shards.size(), nullptr), kind);
}

WeightSource Checkpoint::final_weights() const {
  if (!manifest.identity.find("optimizer.ema_decay")) return tensors(kWeightKind);
  return [live = tensors(kWeightKind), average = tensors(kAverageKind)](
             const LogicalTensor& tensor, const Rectangle& rectangle, float* values) {
    (tensor.is_statistic ? live : average)(tensor, rectangle, values);
  };
}

ModelMetadata Checkpoint::metadata() const {
  const fs::path file = path / ModelMetadata::kFileName;
  return ModelMetadata::parse(MappedFile(file).text(), file);
}

Checkpoint open_checkpoint(const fs::path& path) {
  const World world;
  if (world.size() > 1) fail(Category::config, "this command runs in one process: start it without mpirun");
  return open_checkpoint(path, world);
}

Checkpoint open_checkpoint(const fs::path& path, const World& world) {
  if (!exists(path / Manifest::kFileName)) {
    std::optional<Checkpoint> newest =
        is_directory(path) ? find_checkpoint(CheckpointStore(path), world) : std::nullopt;
    if (!newest) fail(Category::data, "{} is neither a checkpoint nor a run that has one", path.string());
    return *std::move(newest);
  }
  std::optional<Manifest> manifest =
      Manifest::parse(std::string(MappedFile(path / Manifest::kFileName).text()), path);
  const std::string damage = manifest ? find_damage(path, *manifest, world)
                                      : fmt::format("{} fails its checksum", Manifest::kFileName);
  if (!damage.empty()) fail(Category::io, "{} is damaged: {}", path.string(), damage);
  const auto index =
      world.size() > 1 ? std::make_shared<ShardIndex>(path, manifest->shards.size(), &world) : nullptr;
  return {path, *std::move(manifest), {}, index};
}

std::optional<Checkpoint> find_checkpoint(const CheckpointStore& store, const World& world) {
  activity::begin("checking the checkpoints");
  // The first rank's view counts: a network file system can show others an older one.
  std::istringstream steps(
      world.broadcast(world.is_first() ? fmt::format("{}", fmt::join(store.steps(), " ")) : ""));
  std::vector<int64_t> damaged_steps;
  std::vector<std::string> complaints;
  for (int64_t step = 0; steps >> step;) {
    const fs::path path = store.path_of(step);
    const std::string text =
        world.is_first() ? or_try_again_later([&] { return store.manifest_text(step); }) : "";
    std::optional<Manifest> manifest = Manifest::parse(world.broadcast(text), path);
    std::string damage = fmt::format("{} is missing or fails its checksum", Manifest::kFileName);
    if (manifest) damage = find_damage(path, *manifest, world);
    if (damage.empty() && manifest->train_state.step != step)
      damage = fmt::format("it holds step {}", manifest->train_state.step);
    if (damage.empty()) {
      for (const std::string& complaint : complaints)
        warn(fmt::format("{}; step {} is used instead", complaint, step));
      const auto index =
          world.size() > 1 ? std::make_shared<ShardIndex>(path, manifest->shards.size(), &world) : nullptr;
      return Checkpoint{path, *std::move(manifest), damaged_steps, index};
    }
    damaged_steps.push_back(step);
    complaints.push_back(fmt::format("{} is damaged: {}", path.string(), damage));
  }
  if (complaints.empty()) return std::nullopt;
  fail(Category::io,
       "no checkpoint is good\n{}\nRestore one from a backup, or remove them to start again from step 0.",
       fmt::join(complaints, "\n"));
}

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
