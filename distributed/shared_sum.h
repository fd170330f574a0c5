#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include <mpi.h>

#include <lockstep/core/collective.h>

namespace lockstep {

/// All-reduces among a few ranks of one host, through memory that they share. Each rank posts a piece that
/// fits the cache and adds up everyone's in the same order, so a tensor is read and written once.
class SharedSum {
 public:
  /// Null if the ranks are on several hosts, so many that reading every one's piece would not pay, or under
  /// an MPI that is set up without shared windows. All of them call it.
  static std::unique_ptr<SharedSum> among(MPI_Comm ranks);

  /// Does what it can of the all-reduce without waiting, and says whether that has ended.
  bool advance(const Collective& sum, const std::byte* send, std::byte* receive);

 private:
  static constexpr int64_t kPiece = 1 << 15;

  /// A rank posts piece n + 2 only after all have posted n + 1, and so have read n: two places are enough.
  struct Board {
    alignas(64) std::atomic<uint64_t> posted;
    alignas(64) float pieces[2][kPiece];
  };

  std::vector<Board*> boards_;  // by rank
  Board* own_ = nullptr;
  uint64_t summed_ = 0;  // pieces, of all calls
  int64_t first_ = 0;    // the next piece's place in the tensor
};

}  // namespace lockstep
