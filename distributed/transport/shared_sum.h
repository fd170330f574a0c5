#pragma once

#include <atomic>
#include <memory>

#include <mpi.h>

#include <lockstep/core/graph/collective.h>

namespace lockstep {

/// All-reduces between two ranks of one host, through memory that they share. Each posts a piece that fits
/// the cache and adds the other's, so a tensor is read and written once. More ranks would add in another
/// order than MPI, and a job's bits would then depend on how its ranks are placed on hosts.
class SharedSum {
 public:
  /// Null unless they are two on one host, under an MPI that has shared windows. All of them call it.
  static std::unique_ptr<SharedSum> among(MPI_Comm ranks);

  /// Does what it can of the all-reduce with next to no waiting, and says whether that has ended.
  bool advance(const Collective& sum, const std::byte* send, std::byte* receive);

 private:
  static constexpr int64_t kPiece = 1 << 15;

  /// A rank posts piece n + 2 only after the other has posted n + 1, and so read n: two places are enough.
  struct Board {
    alignas(64) std::atomic<uint64_t> posted;
    alignas(64) float pieces[2][kPiece];
  };

  Board* own_ = nullptr;
  const Board* other_ = nullptr;
  uint64_t summed_ = 0;  // pieces, of all calls
  int64_t first_ = 0;    // the next piece's place in the tensor
};

}  // namespace lockstep
