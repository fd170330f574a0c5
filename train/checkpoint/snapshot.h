#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/train/replica.h>

namespace lockstep {

/// The weights and optimizer state that are this rank's duty, in host memory. Data-parallel replicas split
/// what they hold alike, so all ranks write in parallel.
class Snapshot {
 public:
  static size_t bytes(const Optimizer& optimizer);

  /// If it will be taken `often`, the memory is touched now, which spares training the page faults.
  Snapshot(Replica& replica, bool often);

  /// Copies from the device. It is a plain copy, since training waits for it; `write` does the rest.
  void take();

  /// Writes a shard file and waits until it is on disk. Refuses values that are not finite. Any thread may
  /// call it.
  void write(const std::filesystem::path& file) const;

 private:
  struct Entry {
    std::string_view kind;
    Piece piece;  ///< With its offset among all values.
  };

  float* values() const { return reinterpret_cast<float*>(memory_.get()); }

  Replica& replica_;
  const Optimizer& optimizer_;
  std::vector<Entry> entries_;
  Memory memory_;
};

}  // namespace lockstep
