#include <array>
#include <condition_variable>
#include <cstring>
#include <fstream>
#include <random>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/run/lock.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Long enough for the ranks of a job that was just killed to die, and for a network file system to show a new
// file.
constexpr std::chrono::seconds kLockPatience = 3s;
constexpr std::chrono::seconds kLeaseBeat = 1s;
constexpr std::chrono::seconds kLeaseTerm = 6s;

template <class Attempt>
bool succeeds_within(std::chrono::seconds patience, const Attempt& attempt) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (!attempt()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(50ms);
    activity::beat();
  }
  return true;
}

/// The lines of `.owner`.
struct FolderClaim {
  explicit FolderClaim(const fs::path& file) {
    std::ifstream stream(file);
    std::getline(std::getline(stream, owner), lease);
  }

  std::string owner;
  std::string lease;  ///< Empty once the job has ended in order.
};

std::string own_host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

RunLock::RunLock(const fs::path& folder, const World& world, std::function<void(const Error&)> on_loss)
    : folder_(folder) {
  activity::begin("locking the run folder");
  if (world.is_first()) {
    if (!acquire(kLockPatience)) {
      fail(Category::io, "another job is running in {}: {}\nWait for it, stop it, or set another output.",
           folder.string(), FolderClaim(owner_file()).owner);
    }
    owner_ = fmt::format("process {} on {}, job {:08x}", getpid(), world.hosts()[0], std::random_device()());
    OutputFile file(owner_file());
    file.write(owner_ + "\n" + lease_line(0));
    file.finish();
    renewer_ = std::jthread(
        [this, on_loss = std::move(on_loss)](const std::stop_token& stop) { renew_lease(stop, on_loss); });
  }
  const std::string owner = world.broadcast(owner_);
  if (!succeeds_within(kLockPatience, [&] { return FolderClaim(owner_file()).owner == owner; })) {
    fail(Category::io,
         "rank {} on {} cannot see the run folder that rank 0 made: {} is another folder there\n"
         "Put output on a file system that all hosts share.",
         world.rank(), world.hosts()[world.rank()], fs::absolute(folder).string());
  }
}

void RunLock::if_free(const fs::path& folder, const std::function<void()>& work) {
  if (RunLock lock(folder); lock.acquire(0s)) work();
}

std::string RunLock::owner_of(const fs::path& folder) {
  return FolderClaim(RunLock(folder).owner_file()).owner;
}

void RunLock::open_lock_file() {
  std::error_code problem;
  fs::create_directories(folder_, problem);
  if (problem)
    fail(Category::io, "cannot make the output folder {}: {}", folder_.string(), problem.message());
  descriptor_ = open((folder_ / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    fail(Category::io, "cannot write in the output folder {}: {}", folder_.string(), std::strerror(errno));
}

bool RunLock::acquire(std::chrono::seconds patience) {
  open_lock_file();
  const auto is_not_held = [&] {
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) return errno != EWOULDBLOCK;
    guarded_host_ = own_host_name();
    return true;
  };
  if (!succeeds_within(patience, is_not_held)) return false;

  const FolderClaim earlier(owner_file());
  if (earlier.lease.empty() || (!guarded_host_.empty() && earlier.lease.ends_with(" " + guarded_host_)))
    return true;
  const bool has_changed =
      succeeds_within(kLeaseTerm, [&] { return FolderClaim(owner_file()).lease != earlier.lease; });
  return !has_changed || FolderClaim(owner_file()).lease.empty();
}

std::string RunLock::lease_line(int64_t beat) const {
  return fmt::format("{:012} {}\n", beat, guarded_host_);
}

// A write that fails costs only the lease: the job's own writes will report the disk.
void RunLock::renew_lease(const std::stop_token& stop,
                          const std::function<void(const Error&)>& on_loss) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (int64_t beat = 1;; ++beat) {
    std::condition_variable_any().wait_for(lock, stop, kLeaseBeat, [] { return false; });
    const std::string owner = FolderClaim(owner_file()).owner;
    if (!owner.empty() && owner != owner_) {
      if (!stop.stop_requested())
        on_loss(
            Error(Category::io, fmt::format("another job has taken over {}: {}", folder_.string(), owner)));
      return;
    }
    const auto offset = static_cast<std::streamoff>(owner_.size() + 1);
    if (std::error_code ignored; stop.stop_requested()) return fs::resize_file(owner_file(), offset, ignored);
    // Closing is what shows it to other hosts.
    std::fstream(owner_file(), std::ios::in | std::ios::out).seekp(offset) << lease_line(beat);
  }
}

RunLock::~RunLock() {
  renewer_ = {};
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace lockstep
