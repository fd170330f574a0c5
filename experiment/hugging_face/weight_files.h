#pragma once

#include <lockstep/data/weights/safetensors.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// A tensor on its way to a safetensors file.
struct ExportedTensor {
  /// With the values that `source` gives, as `dtype`. A statistic stays FP32, since its small steps would not
  /// survive rounding.
  static ExportedTensor of(std::string name, const LogicalTensor& tensor, const WeightSource& source,
                           DType dtype);

  SafetensorsWriter::Entry entry;
  std::function<void(SafetensorsWriter&)> append;
};

/// A model's tensors in the form that its family's folders have. `source` must outlive them.
std::vector<ExportedTensor> as_stored(std::span<const LogicalTensor> tensors,
                                      const FolderConventions& conventions, const WeightSource& source,
                                      DType dtype);

/// Those of a base folder that the family carries through, byte for byte.
std::vector<ExportedTensor> carried_tensors(const std::filesystem::path& base,
                                            const FolderConventions& conventions);

struct ExportStopped : std::exception {};

/// The file stays unfinished if `stops` holds before some tensor.
void write_tensors(const std::filesystem::path& file, std::span<const ExportedTensor> tensors,
                   const std::function<bool()>& stops = nullptr);

/// As model.safetensors, or as files of about `shard_bytes` and their index. Each rank of the team writes
/// whole files. They all throw ExportStopped soon after `stops` holds on one.
void write_shards(const std::filesystem::path& folder, std::span<const ExportedTensor> tensors,
                  int64_t shard_bytes, const Team& team = {}, const std::function<bool()>& stops = nullptr);

}  // namespace lockstep
