#pragma once

#include <optional>

#include <lockstep/train/checkpoint/shelf.h>
#include <lockstep/train/weights.h>

namespace lockstep {

/// A checkpoint whose every byte has matched its checksum.
struct Checkpoint {
  /// The stored tensors of one of kTensorKinds, for any layout.
  BlockSource tensors(std::string_view kind) const;

  std::filesystem::path path;
  Manifest manifest;
  std::vector<int64_t> damaged_steps;  ///< Of the newer ones that were passed over.
};

/// The newest good checkpoint, with a warning for each damaged one that is newer. Nothing if there is none at
/// all, and an error if all are damaged. All ranks call it and share the reading. It changes nothing on disk.
std::optional<Checkpoint> find_checkpoint(const CheckpointShelf& shelf, const World& world);

}  // namespace lockstep
