#include <algorithm>
#include <array>
#include <tuple>

#include <sys/stat.h>

#include <lockstep/core/base/log.h>
#include <lockstep/launch/supervise/attempt.h>
#include <lockstep/launch/supervise/mpirun.h>

namespace lockstep {
namespace {

// Wrappers such as `timeout` signal a process and then its group, which is one request.
constexpr std::chrono::milliseconds kEcho{100};

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Every write replaces the file.
auto status_version(const std::filesystem::path& folder) {
  struct stat file{};
  stat((folder / "status.json").c_str(), &file);
  return std::tuple(file.st_ino, file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
}

int await(Mpirun& mpirun, StopRequests& requests) {
  Clock::time_point ask_at = Clock::now();
  std::optional<Clock::time_point> overdue_at;
  while (true) {
    if (const std::optional<int> code = mpirun.poll(50ms)) return *code;
    requests.collect();
    const Clock::time_point now = Clock::now();
    // mpirun waits for a host that it cannot reach for as long as TCP does. srun gives a killed rank's peers
    // half a minute for a checkpoint that they cannot save.
    if (!overdue_at && (mpirun.log().ranks_lost_contact() || mpirun.log().killed_rank()))
      overdue_at = now + 3s;
    if (requests.urgent() || (overdue_at && now > *overdue_at)) {
      mpirun.terminate();
    } else if (requests.any() && now >= ask_at) {
      mpirun.ask_to_stop();
      ask_at = now + 1s;
    }
  }
}

std::optional<int> code_for(const RunStatus& status) {
  if (status.state == RunStatus::State::stopped) return kStoppedExitCode;
  if (status.error) return static_cast<int>(status.error->category);
  return std::nullopt;
}

}  // namespace

StopRequests::StopRequests() {
  sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals_, signal);
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);

  sigset_t blocked = signals_;
  sigaddset(&blocked, SIGPIPE);  // Ctrl-C also ends the `tee` that reads our output
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
}

void StopRequests::collect(std::chrono::nanoseconds patience) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(patience);
  timespec wait{seconds.count(), (patience - seconds).count()};
  for (int signal = 0; (signal = sigtimedwait(&signals_, nullptr, &wait)) > 0; wait = {}) {
    const auto now = std::chrono::steady_clock::now();
    if (!first_at_) {
      first_at_ = now;
      notice("stopping with a checkpoint; Ctrl-C now would end the job without one");
    } else if (signal == SIGINT && now - *first_at_ > kEcho) {
      urgent_ = true;
    }
  }
}

bool Attempt::ranks_chose_code() const {
  using enum Category;
  return code == 0 || code == kStoppedExitCode ||
         std::ranges::count(std::array{config, data, memory, numerical, device, distributed, io, internal},
                            static_cast<Category>(code)) > 0;
}

std::optional<int> Attempt::fatal_signal() const {
  if (killed_rank && killed_rank->signal) return killed_rank->signal;
  return code > 128 && code - 128 < NSIG ? std::optional(code - 128) : std::nullopt;
}

Attempt run_attempt(const std::vector<std::string>& command, const std::filesystem::path& folder,
                    StopRequests& requests) {
  const auto earlier_status = status_version(folder);
  Mpirun mpirun(command);
  Attempt attempt{.code = await(mpirun, requests)};
  attempt.killed_rank = mpirun.log().killed_rank();
  if (status_version(folder) != earlier_status) attempt.status = read_status(folder);

  // The ranks may have had their last word before something killed them or mpirun.
  const int recorded = attempt.status ? code_for(*attempt.status).value_or(-1) : -1;
  if (!attempt.ranks_chose_code()) {
    if (mpirun.log().ranks_lost_contact()) attempt.code = static_cast<int>(Category::distributed);
    if (recorded >= 0) attempt.code = recorded;
  }
  // A status that contradicts the code is that of another job, which holds the folder.
  if (attempt.ranks_chose_code() && recorded != attempt.code) attempt.status.reset();
  return attempt;
}

}  // namespace lockstep
