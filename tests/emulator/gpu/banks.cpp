#include "emulator/gpu/banks.h"

#include <algorithm>

namespace lockstep::emulator {

int64_t SharedAccess::conflicts() const {
  // Accesses are aligned to their size, so two of them share all their banks or none.
  const size_t unit = std::max<size_t>(bytes, 4);
  const size_t together = 128 / unit;
  int64_t extra_turns = 0;
  for (size_t first = 0; first < kWarpSize; first += together) {
    uintptr_t wanted[kWarpSize][kWarpSize];  // of each group of banks
    int counts[kWarpSize] = {};
    int turns = 1;
    for (size_t lane = first; lane < first + together; ++lane) {
      if (addresses[lane] == nullptr) continue;
      const uintptr_t at = reinterpret_cast<uintptr_t>(addresses[lane]) / unit;
      uintptr_t* earlier = wanted[at % together];
      int& count = counts[at % together];
      if (std::find(earlier, earlier + count, at) == earlier + count) earlier[count++] = at;
      turns = std::max(turns, count);
    }
    extra_turns += turns - 1;
  }
  return extra_turns;
}

void SharedAccessLog::add(int lane, const void* address, size_t bytes) {
  if (counts_[lane] == accesses_.size()) accesses_.push_back({.bytes = bytes});
  accesses_[counts_[lane]++].addresses[lane] = address;
}

int64_t SharedAccessLog::take_conflicts() {
  if (accesses_.empty()) return 0;
  int64_t conflicts = 0;
  for (const SharedAccess& access : accesses_) conflicts += access.conflicts();
  accesses_.clear();
  counts_ = {};
  return conflicts;
}

}  // namespace lockstep::emulator
