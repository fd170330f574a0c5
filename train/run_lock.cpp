#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <lockstep/core/activity.h>
#include <lockstep/core/error.h>
#include <lockstep/core/log.h>
#include <lockstep/data/file.h>
#include <lockstep/train/run_lock.h>

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Long enough for the ranks of a job that was just killed to die, and for a network file system to show a new
// file.
template <class Attempt>
bool succeeds_soon(const Attempt& attempt) {
  const auto end = std::chrono::steady_clock::now() + 3s;
  while (!attempt()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(50ms);
    activity::beat();
  }
  return true;
}

std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

}  // namespace

RunLock::RunLock(const fs::path& folder, const World& world) {
  activity::begin("locking the run folder");
  const fs::path owner_file = folder / ".owner";
  std::string owner;
  if (world.is_first()) {
    acquire(folder);
    owner = fmt::format("process {} on {}, job {:08x}", getpid(), world.hosts()[0], std::random_device()());
    OutputFile file(owner_file);
    file.write(owner + "\n");
    file.finish();
  }
  owner = world.broadcast(owner);
  if (!succeeds_soon([&] { return first_line_of(owner_file) == owner; })) {
    fail(Category::io,
         "rank {} on {} cannot see the run folder that rank 0 made: {} is another folder there\n"
         "Put output on a file system that all hosts share.",
         world.rank(), world.hosts()[world.rank()], fs::absolute(folder).string());
  }
}

void RunLock::if_free(const fs::path& folder, const std::function<void()>& work) {
  RunLock lock;
  lock.open_in(folder);
  if (lock.try_to_lock() != EWOULDBLOCK) work();
}

void RunLock::open_in(const fs::path& folder) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (problem) fail(Category::io, "cannot make the output folder {}: {}", folder.string(), problem.message());
  descriptor_ = open((folder / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0)
    fail(Category::io, "cannot write in the output folder {}: {}", folder.string(), std::strerror(errno));
}

int RunLock::try_to_lock() const {
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
}

void RunLock::acquire(const fs::path& folder) {
  open_in(folder);
  int code = 0;
  const auto settled = [&] {
    code = try_to_lock();
    return code != EWOULDBLOCK;
  };
  if (!succeeds_soon(settled)) {
    fail(Category::io, "another job is running in {}: {}\nWait for it, stop it, or set another output.",
         folder.string(), first_line_of(folder / ".owner"));
  }
  if (code != 0) {
    warn(fmt::format("{} cannot be locked ({}), so nothing stops a second job from using it", folder.string(),
                     std::strerror(code)));
  }
}

RunLock::~RunLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace lockstep
