#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/train/engine.h>

namespace lockstep {

/// The weights and optimizer state that this rank owns, in host memory. Data-parallel replicas split
/// what they hold alike, so all ranks write in parallel.
class Snapshot {
 public:
  explicit Snapshot(Engine& engine);

  /// Copies from the device. It is a plain copy, since training waits for it; `write` does the rest.
  void take();

  /// If not, nothing may run between `take` and the end of `write`.
  bool is_copy() const { return memory_ != nullptr; }

  /// Writes a shard file and waits until it is on disk. Refuses values that are not finite. Any thread may
  /// call it.
  void write(const std::filesystem::path& file) const;

 private:
  struct Entry {
    std::string_view kind;
    const std::byte* values;  ///< What the piece's offset counts from.
    DType dtype;
    Piece piece;
  };

  Engine& engine_;
  const Optimizer& optimizer_;
  std::vector<Entry> entries_;
  Memory memory_;
};

}  // namespace lockstep
