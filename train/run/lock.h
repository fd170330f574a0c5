#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <thread>

#include <lockstep/core/base/error.h>
#include <lockstep/distributed/transport/world.h>

namespace lockstep {

/// A job's claim on its run folder, which ends with the first rank's process, however that ends.
///
/// `flock` keeps out other jobs of the same host. Many cluster file systems have none, or one that only a
/// host itself sees. So the job also holds a lease: a line of `.owner` that changes every second. No clocks
/// are compared.
class RunLock {
 public:
  /// Makes the folder if need be. Refuses one that a live job holds, or that some rank cannot see. All ranks
  /// call it. `on_loss` is called, on another thread, if this job stood still and another took the folder.
  RunLock(const std::filesystem::path& folder, const World& world, std::function<void(const Error&)> on_loss);
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Holds the folder for one piece of work, which is left undone if a job has it.
  static void if_free(const std::filesystem::path& folder, const std::function<void()>& work);

  /// Names the job that took the folder last. Empty if that cannot be read.
  static std::string owner_of(const std::filesystem::path& folder);

 private:
  explicit RunLock(const std::filesystem::path& folder) : folder_(folder) {}

  std::filesystem::path owner_file() const { return folder_ / ".owner"; }
  void open_lock_file();

  /// Whether no other job is alive in the folder. One that holds the flock gets `patience` to end.
  bool acquire(std::chrono::seconds patience);

  std::string lease_line(int64_t beat) const;
  void renew_lease(const std::stop_token& stop, const std::function<void(const Error&)>& on_loss) const;

  std::filesystem::path folder_;
  int descriptor_ = -1;
  std::string guarded_host_;  // this one, if flock works on it
  std::string owner_;
  std::jthread renewer_;
};

}  // namespace lockstep
