#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <thread>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/launch/supervise/mpirun.h>

namespace lockstep {
namespace {

bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

// mpirun takes its options with one dash or two, and as MCA parameters, which can be variables too.
bool is_chosen(const std::vector<std::string>& options, std::initializer_list<std::string_view> names) {
  for (std::string_view option : options) {
    while (option.starts_with('-')) option.remove_prefix(1);
    if (std::ranges::count(names, option.substr(0, option.find('='))) > 0) return true;
  }
  return std::ranges::any_of(names, [](std::string_view name) {
    return std::getenv(fmt::format("OMPI_MCA_{}", name).c_str()) != nullptr ||
           std::getenv(fmt::format("PRTE_MCA_{}", name).c_str()) != nullptr;
  });
}

// Ranks on other hosts start with a fresh environment. Which GPUs are visible is each host's own affair.
bool travels(std::string_view variable) {
  return variable != "CUDA_VISIBLE_DEVICES" &&
         starts_with_any(variable, {"NCCL_", "CUDA_", "CUBLAS", "CUDNN_", "UCX_", "FI_", "OMP_", "DNNL_",
                                    "ONEDNN_", "HDF5_", "LOCKSTEP_", "LD_LIBRARY_PATH"});
}

using namespace std::chrono_literals;

// mpirun takes two seconds to end its ranks, and much longer if it cannot reach one of their hosts.
constexpr auto kTimeToTerminate = 3s;

struct Pipe {
  Pipe() {
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
      fail(Category::io, "cannot open a pipe: {}", std::strerror(errno));
  }

  std::array<int, 2> ends{};  // to read, to write
};

[[noreturn]] void become_mpirun(char* const* argv, pid_t parent, int stderr_pipe, int errno_pipe,
                                Mpirun::Output output) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  if (getppid() != parent) _exit(1);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(stderr_pipe, STDERR_FILENO);
  if (output == Mpirun::Output::kept) dup2(stderr_pipe, STDOUT_FILENO);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  execvp(argv[0], argv);
  const int problem = errno;
  _exit(write(errno_pipe, &problem, sizeof(problem)) > 0 ? 0 : 1);
}

}  // namespace

std::vector<std::string> mpirun_command(int ranks, const std::vector<std::string>& options,
                                        const std::vector<std::string>& command) {
  std::vector<std::string> words{"mpirun", "-n", std::to_string(ranks), "--allow-run-as-root"};
  const auto oversubscribes = [](const std::string& option) {
    return lower_case(option).find("oversubscribe") != std::string::npos;
  };
  if (std::ranges::none_of(options, oversubscribes)) words.emplace_back("--oversubscribe");
  if (!is_chosen(options, {"bind-to", "bind-to-core", "bind-to-socket", "map-by", "cpu-list", "cpu-set",
                           "cpus-per-proc", "cpus-per-rank", "rankfile", "rf", "hwloc_base_binding_policy",
                           "rmaps_base_mapping_policy", "hwloc_default_binding_policy",
                           "hwloc_default_cpu_list", "rmaps_default_mapping_policy"})) {
    words.insert(words.end(), {"--bind-to", "none"});  // the ranks share out their host's cores themselves
  }
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable(*entry, std::strcspn(*entry, "="));
    if (travels(variable)) words.insert(words.end(), {"-x", variable});
  }
  words.insert(words.end(), options.begin(), options.end());
  words.insert(words.end(), command.begin(), command.end());
  return words;
}

Mpirun::Mpirun(const std::vector<std::string>& command, Output output) : output_(output) {
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = const_cast<char*>(command[i].c_str());
  std::signal(SIGCHLD, SIG_DFL);     // if our own parent ignores it, no exit code would be kept for us
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // ranks that outlive mpirun become our children

  const Pipe messages;
  const Pipe failure;
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ == 0) become_mpirun(argv.data(), parent, messages.ends[1], failure.ends[1], output);
  int problem = errno;
  close(messages.ends[1]);
  close(failure.ends[1]);
  const bool failed = pid_ < 0 || read(failure.ends[0], &problem, sizeof(problem)) > 0;
  close(failure.ends[0]);
  if (failed) {
    fail(Category::config, "cannot run {0}: {1}\n{2}'s {0} must be on PATH.", command[0],
         std::strerror(problem), command[0] == "srun" ? "SLURM" : "Open MPI");
  }
  stderr_ = messages.ends[0];
}

Mpirun::~Mpirun() {
  close(stderr_);
}

std::optional<int> Mpirun::poll(std::chrono::milliseconds moment) {
  relay(moment);
  if (kill_at_ && std::chrono::steady_clock::now() > *kill_at_) kill(pid_, SIGKILL);
  int status = 0;
  if (waitpid(pid_, &status, WNOHANG) == 0) return std::nullopt;
  kill_orphans();
  while (relay(0ms)) {
  }
  log_.finish();
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void Mpirun::ask_to_stop() const {
  kill(pid_, SIGUSR1);
}

void Mpirun::terminate() {
  if (kill_at_) return;
  kill(pid_, SIGTERM);
  kill_at_ = std::chrono::steady_clock::now() + kTimeToTerminate;
}

// Returns whether there was anything to pass on.
bool Mpirun::relay(std::chrono::milliseconds moment) {
  pollfd pipe{.fd = stderr_, .events = POLLIN};
  if (::poll(&pipe, 1, static_cast<int>(moment.count())) <= 0) return false;
  std::array<char, 4096> text{};
  const ssize_t length = read(stderr_, text.data(), text.size());
  if (length <= 0) {
    std::this_thread::sleep_for(moment);  // a closed pipe is always ready
    return false;
  }
  const std::string_view said(text.data(), static_cast<size_t>(length));
  if (output_ == Output::kept) {
    kept_output_ += said;
  } else {
    log_.add(said);
  }
  return true;
}

// What has left mpirun's session, such as ssh's shared connection, is meant to stay.
void Mpirun::kill_orphans() const {
  for (bool found = true; found;) {
    found = false;
    std::ifstream children("/proc/thread-self/children");
    for (pid_t child = 0; children >> child;) {
      if (getsid(child) != pid_) continue;
      kill(child, SIGKILL);
      waitpid(child, nullptr, 0);
      found = true;  // its own children are now ours
    }
  }
}

}  // namespace lockstep
