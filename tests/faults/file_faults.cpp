// Preloaded into a job, this makes chosen file operations fail, wait or raise a signal.
//
// An operation reads "CALL ABSOLUTE_PATH". The calls are create, mkdir, read, write, fsync, flock,
// rename, which goes by its new name, and for a checkpoint's shards and files named part-*, open.
//
//   FILE_FAULT_MATCH      An extended regular expression that chooses operations
//   FILE_FAULT_RANK       Only this rank's are chosen (default: every rank's)
//   FILE_FAULT_LOG        A file that gets a line "RANK OPERATION" for each chosen one
//   FILE_FAULT_FIRST      The first chosen one to strike, counted from 1 in each process (default: 1)
//   FILE_FAULT_LAST       The last to strike (default: there is no last)
//   FILE_FAULT_DELAY_MS   Striking sleeps this long,
//   FILE_FAULT_UNTIL      waits until this file exists,
//   FILE_FAULT_SIGNAL     sends the process this signal,
//   FILE_FAULT_ERRNO      and fails with this error in place of the call

// The fortified headers define some of these calls inline.
#undef _FORTIFY_SOURCE

#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <thread>

#include <dlfcn.h>
#include <fcntl.h>
#include <regex.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace {

namespace fs = std::filesystem;

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int number_in(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text == nullptr ? otherwise : std::stoi(text);
}

class Fault {
 public:
  Fault() {
    const char* match = std::getenv("FILE_FAULT_MATCH");
    if (match == nullptr || regcomp(&pattern_, match, REG_EXTENDED | REG_NOSUB) != 0) std::abort();
  }

  /// Whether the call must fail; errno is then set.
  bool strikes(const std::string& operation) {
    if (rank_ != target_ || regexec(&pattern_, operation.c_str(), 0, nullptr, 0) != 0) return false;
    if (log_ != nullptr) record(std::to_string(rank_) + " " + operation + "\n");
    const int count = ++chosen_;
    if (count < first_ || count > last_) return false;
    std::this_thread::sleep_for(delay_);
    while (until_ != nullptr && access(until_, F_OK) != 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (signal_ != 0) kill(getpid(), signal_);
    if (error_ != 0) errno = error_;
    return error_ != 0;
  }

 private:
  void record(const std::string& line) const {
    const int log = original<decltype(open)>("open")(log_, O_WRONLY | O_CREAT | O_APPEND, 0666);
    original<decltype(write)>("write")(log, line.data(), line.size());
    close(log);
  }

  regex_t pattern_{};
  std::atomic<int> chosen_ = 0;
  const char* log_ = std::getenv("FILE_FAULT_LOG");
  int rank_ = number_in("OMPI_COMM_WORLD_RANK", 0);
  int target_ = number_in("FILE_FAULT_RANK", rank_);
  int first_ = number_in("FILE_FAULT_FIRST", 1);
  int last_ = number_in("FILE_FAULT_LAST", INT_MAX);
  std::chrono::milliseconds delay_{number_in("FILE_FAULT_DELAY_MS", 0)};
  const char* until_ = std::getenv("FILE_FAULT_UNTIL");
  int signal_ = number_in("FILE_FAULT_SIGNAL", 0);
  int error_ = number_in("FILE_FAULT_ERRNO", 0);
};

bool fails(const std::string& call, const fs::path& path) {
  static Fault fault;
  std::error_code ignored;
  return fault.strikes(call + " " + fs::absolute(path, ignored).native());
}

// Signal handlers write to pipes and sockets, and must not get as far as allocating.
bool fails(const char* call, int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))) return false;
  std::error_code ignored;
  return fails(call, fs::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored));
}

}  // namespace

extern "C" {

int open(const char* path, int flags, ...) {
  static auto* const call = original<decltype(open)>("open");
  std::va_list arguments;
  va_start(arguments, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  const bool is_data = std::strstr(path, "/shard-") != nullptr || std::strstr(path, "part-") != nullptr;
  return (creates ? fails("create", path) : is_data && fails("open", path)) ? -1 : call(path, flags, mode);
}

int mkdir(const char* path, mode_t mode) noexcept {
  static auto* const call = original<decltype(mkdir)>("mkdir");
  return fails("mkdir", path) ? -1 : call(path, mode);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  static auto* const call = original<decltype(pread)>("pread");
  return fails("read", descriptor) ? -1 : call(descriptor, bytes, count, offset);
}

ssize_t pread64(int descriptor, void* bytes, size_t count, off64_t offset) {  // which HDF5 2 calls
  return pread(descriptor, bytes, count, offset);
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  static auto* const call = original<decltype(write)>("write");
  return fails("write", descriptor) ? -1 : call(descriptor, bytes, count);
}

int fsync(int descriptor) {
  static auto* const call = original<decltype(fsync)>("fsync");
  return fails("fsync", descriptor) ? -1 : call(descriptor);
}

int flock(int descriptor, int operation) noexcept {
  static auto* const call = original<decltype(flock)>("flock");
  return fails("flock", descriptor) ? -1 : call(descriptor, operation);
}

int rename(const char* from, const char* to) noexcept {
  static auto* const call = original<decltype(rename)>("rename");
  return fails("rename", to) ? -1 : call(from, to);
}

}  // extern "C"
