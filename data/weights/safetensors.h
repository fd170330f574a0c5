#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/files/file.h>

namespace lockstep {

using SafetensorsMetadata = std::map<std::string, std::string>;

/// A tensor in a safetensors file. Its bytes are valid while the file's reader lives.
struct StoredTensor {
  std::string name;
  std::string stored_dtype;    ///< As the file spells it: "F32", "BF16", "BOOL".
  std::optional<DType> dtype;  ///< Empty for a type that Lockstep does not compute with.
  Shape shape;
  std::span<const std::byte> bytes;  ///< Row-major and little-endian, at any alignment.
};

/// Looks a name up in tensors that are sorted by name. Null if it is not there.
const StoredTensor* find_tensor(std::span<const StoredTensor> sorted, std::string_view name);

/// A mapped safetensors file whose header has been checked against its size. Faults are `data` errors.
class SafetensorsReader {
 public:
  /// Enough for about 100,000 tensors.
  static constexpr uint64_t kMaxHeaderBytes = uint64_t{16} << 20;

  explicit SafetensorsReader(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  const SafetensorsMetadata& metadata() const { return metadata_; }

  /// Sorted by name.
  const std::vector<StoredTensor>& tensors() const { return tensors_; }

  /// Null if there is no such tensor.
  const StoredTensor* find(std::string_view name) const { return find_tensor(tensors_, name); }

 private:
  std::filesystem::path path_;
  MappedFile file_;
  SafetensorsMetadata metadata_;
  std::vector<StoredTensor> tensors_;
};

/// Writes a safetensors file piece by piece, so that no tensor need be in memory whole. Faults are `io`
/// errors. Write to a StagedFile if the file must appear atomically.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    TensorSpec spec;
  };

  SafetensorsWriter(const std::filesystem::path& path, const std::vector<Entry>& entries,
                    const SafetensorsMetadata& metadata = {});

  /// Adds the next bytes of the tensors, in the order of the entries. Pieces can be of any size.
  void append(std::span<const std::byte> bytes);

  /// Checks that every byte was given, and waits until the file is on disk.
  void finish();

 private:
  OutputFile file_;
  size_t bytes_left_ = 0;
};

}  // namespace lockstep
