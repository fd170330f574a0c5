#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/train/replica.h>

namespace lockstep {

/// This rank's share of the weights and moments, in host memory. Every logical element belongs to exactly one
/// rank's share, and data-parallel replicas split what they hold alike, so all ranks write in parallel.
class Snapshot {
 public:
  /// If it will be taken `often`, the memory is touched now, which spares training the page faults.
  Snapshot(Replica& replica, bool often);

  /// Copies from the device. It is a plain copy, since training waits for it; `write` does the rest.
  void take();

  /// Writes a shard file and waits until it is on disk. Refuses values that are not finite. Any thread may
  /// call it.
  void write(const std::filesystem::path& file) const;

 private:
  /// Whole rows of a piece, as the parameter holds them.
  struct Part {
    Piece piece;
    int64_t first_in_store;
    int64_t first_in_snapshot;
  };

  void choose_parts();
  float* values_of(size_t kind, const Part& part) const;

  Replica& replica_;
  std::vector<Part> parts_;
  int64_t elements_ = 0;  // of one kind
  Memory memory_;
};

}  // namespace lockstep
