#pragma once

#include <optional>

#include <lockstep/distributed/transport/world.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/train/checkpoint/shard_index.h>
#include <lockstep/train/checkpoint/store.h>

namespace lockstep {

/// A checkpoint whose every byte has matched its checksum.
struct Checkpoint {
  /// The stored tensors of one kind, for any layout: see LastingPart.
  WeightSource tensors(std::string_view kind) const;

  /// Those of the model that the run has made: the weights' average, if it keeps one.
  WeightSource final_weights() const;

  ModelMetadata metadata() const;

  std::filesystem::path path;
  Manifest manifest;
  std::vector<int64_t> damaged_steps;       ///< Of the newer ones that were passed over.
  std::shared_ptr<const ShardIndex> index;  ///< If the ranks of a job have made one together.
};

/// The newest good checkpoint, with a warning for each damaged one that is newer. Nothing if there is none at
/// all, and an error if all are damaged. All ranks call it and share the reading. It changes nothing on disk.
std::optional<Checkpoint> find_checkpoint(const CheckpointStore& store, const World& world);

/// From a checkpoint's own folder, or from a run's for its newest good one. All ranks call it.
Checkpoint open_checkpoint(const std::filesystem::path& path, const World& world);

/// The same for a command of one process.
Checkpoint open_checkpoint(const std::filesystem::path& path);

/// Gives the section `model` what the checkpoint's run took from its data and its folder, where the config
/// leaves that open, and returns the model's record.
ModelRecord adopt_model(const Checkpoint& checkpoint, Config& config, Purpose purpose);

}  // namespace lockstep
