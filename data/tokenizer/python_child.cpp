#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/tokenizer/python_child.h>

namespace lockstep {
namespace {

constexpr int kChildCheckMs = 200;

// With -c, Python would import from the working directory, where a downloaded json.py may lie.
constexpr const char* kPythonStart = R"(import sys
sys.path[:] = filter(None, sys.path)
for name, source in zip(sys.argv[1::2], sys.argv[2::2]):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.main())";

std::string chosen_python() {
  const char* chosen = std::getenv("LOCKSTEP_PYTHON");
  return chosen != nullptr && *chosen != '\0' ? chosen : "python3";
}

bool child_has_ended(pid_t pid) {
  siginfo_t info{};
  return waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

std::string last_line_in(int descriptor) {
  constexpr off_t kTailBytes = 1000;
  std::string tail(kTailBytes, '\0');
  const off_t first = std::max<off_t>(lseek(descriptor, 0, SEEK_END) - kTailBytes, 0);
  tail.resize(std::max<ssize_t>(pread(descriptor, tail.data(), tail.size(), first), 0));
  tail.erase(tail.find_last_not_of('\n') + 1);
  return terminal_safe(tail.substr(tail.rfind('\n') + 1));
}

}  // namespace

std::vector<std::string> python_command(std::span<const PythonModule> modules) {
  std::vector<std::string> words = {chosen_python(), "-c", kPythonStart};
  for (const auto& [name, source] : modules) {
    words.emplace_back(name);
    words.emplace_back(source);
  }
  return words;
}

PythonChild::Descriptor::~Descriptor() {
  if (number >= 0) close(number);
}

PythonChild::PythonChild(std::span<const PythonModule> modules, std::string packages)
    : interpreter_(chosen_python()), packages_(std::move(packages)) {
  std::array<int, 2> ends{};
  output_.number = memfd_create("python-output", MFD_CLOEXEC);
  if (output_.number < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail(Category::io, "cannot connect to Python: {}", std::strerror(errno));
  }
  socket_.number = ends[0];
  const Descriptor far_end{ends[1]};

  std::vector<std::string> words = python_command(modules);
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, far_end.number, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_.number, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_.number, STDERR_FILENO);
  const int problem = posix_spawnp(&pid_, interpreter_.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) {
    fail(Category::config,
         "cannot run {}: {}\nThis needs Python, with `pip install {}`. "
         "Set LOCKSTEP_PYTHON to choose the interpreter.",
         interpreter_, std::strerror(problem), packages_);
  }
}

PythonChild::~PythonChild() {
  if (pid_ != 0) stop();
}

void PythonChild::send(std::string_view bytes) {
  while (!bytes.empty()) {
    wait_until_ready(POLLOUT);
    const ssize_t count = ::send(socket_.number, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count < 0 && errno != EAGAIN) report_end();
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string PythonChild::receive_line() {
  size_t searched = 0;
  while (received_.find('\n', searched) == std::string::npos) {
    searched = received_.size();
    receive_more();
  }
  return receive(received_.find('\n', searched) + 1);
}

std::string PythonChild::receive(size_t count) {
  while (received_.size() < count) receive_more();
  std::string bytes = std::exchange(received_, received_.substr(count));
  bytes.resize(count);
  return bytes;
}

void PythonChild::receive_more() {
  std::array<char, 65536> piece;
  wait_until_ready(POLLIN);
  const ssize_t count = recv(socket_.number, piece.data(), piece.size(), 0);
  if (count <= 0) report_end();
  received_.append(piece.data(), count);
}

void PythonChild::refuse_missing(std::string_view purpose, std::string_view cause) const {
  fail(Category::config,
       "{0} lacks a package to {1}: {2}\n"
       "Run `{0} -m pip install {3}`, or set LOCKSTEP_PYTHON to a Python that has what is needed.",
       interpreter_, purpose, terminal_safe(cause), packages_);
}

// The socket alone would not tell of the child's end while a process that it started holds the other side.
void PythonChild::wait_until_ready(short events) {
  if (pid_ == 0) fail(Category::config, "{}", ending_);
  pollfd socket{.fd = socket_.number, .events = events};
  while (poll(&socket, 1, kChildCheckMs) <= 0) {
    if (child_has_ended(pid_)) report_end();
  }
}

int PythonChild::stop() {
  kill(pid_, SIGKILL);
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  pid_ = 0;
  return status;
}

void PythonChild::report_end() {
  // Python closes the socket a moment before it exits, and its own status says more than our signal would.
  for (int check = 0; check < 10 && !child_has_ended(pid_); ++check) poll(nullptr, 0, kChildCheckMs);
  const int status = stop();
  const std::string words = last_line_in(output_.number);
  ending_ = fmt::format("the Python process, {}, {}{}", interpreter_,
                        WIFSIGNALED(status) ? fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                                                          strsignal(WTERMSIG(status)))
                                            : fmt::format("exited with code {}", WEXITSTATUS(status)),
                        words.empty() ? "" : "\nIts last words: " + words);
  fail(Category::config, "{}", ending_);
}

}  // namespace lockstep
