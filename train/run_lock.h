#pragma once

#include <filesystem>
#include <functional>

#include <lockstep/distributed/world.h>

namespace lockstep {

/// A job's claim on its run folder. The system drops it when the first rank's process ends, however that
/// happens, so there is never a stale one to remove.
class RunLock {
 public:
  /// Makes the folder if need be. Refuses one that a live job holds, or that some rank cannot see. All ranks
  /// call it.
  RunLock(const std::filesystem::path& folder, const World& world);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Holds the folder for one piece of work, which is left undone if a job has it.
  static void if_free(const std::filesystem::path& folder, const std::function<void()>& work);

 private:
  RunLock() = default;

  void open_in(const std::filesystem::path& folder);
  int try_to_lock() const;  ///< The error number, or 0.
  void acquire(const std::filesystem::path& folder);

  int descriptor_ = -1;
};

}  // namespace lockstep
