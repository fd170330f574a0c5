#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include <lockstep/data/weights/safetensors.h>

namespace lockstep {

/// The weights of a Hugging Face folder: model.safetensors, or else the shards that
/// model.safetensors.index.json names. Faults are `data` errors.
class WeightFolder {
 public:
  explicit WeightFolder(std::filesystem::path folder);

  const std::filesystem::path& path() const { return folder_; }

  /// Sorted by name. Their bytes are valid while this object lives.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  /// Null if there is no such tensor.
  const StoredTensor* find(std::string_view name) const { return find_tensor(tensors_, name); }

 private:
  void open_shards(const std::filesystem::path& index);

  std::filesystem::path folder_;
  std::vector<SafetensorsReader> files_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace lockstep
