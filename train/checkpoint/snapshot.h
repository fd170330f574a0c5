#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/train/replica.h>

namespace lockstep {

/// The weights and optimizer state that are this rank's duty, in host memory. Data-parallel replicas split
/// what they hold alike, so all ranks write in parallel.
class Snapshot {
 public:
  /// Of the copy. A CPU that does not save by steps has none, and writes from where the values are.
  static size_t bytes(const RankProgram& program, const Config& config);

  explicit Snapshot(Replica& replica);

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
    const float* values;  ///< What the piece's offset counts from.
    Piece piece;
  };

  float* values() const { return reinterpret_cast<float*>(memory_.get()); }

  Replica& replica_;
  const Optimizer& optimizer_;
  std::vector<Entry> entries_;
  Memory memory_;
};

}  // namespace lockstep
