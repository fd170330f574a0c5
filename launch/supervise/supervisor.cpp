#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include <unistd.h>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/launch/supervise/attempt.h>
#include <lockstep/launch/supervise/mpirun.h>
#include <lockstep/launch/supervise/supervisor.h>
#include <lockstep/train/checkpoint/store.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/lock.h>

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Seconds kFirstPause{1};
constexpr Seconds kLongestPause{60};
constexpr int kInterruptedExitCode = 128 + SIGINT;

class Supervisor {
 public:
  Supervisor(const ConfigSource& source, const LaunchOptions& options)
      : source_(source), options_(options), config_(preview_config(source)) {}

  int run() {
    while (true) {
      requests_.collect();
      if (requests_.any()) return record_stop(StopReason::signal);
      const Attempt attempt = run_attempt(command(), config_.output, requests_);
      if (attempt.code == 0 || attempt.code == kStoppedExitCode) return attempt.code;
      if (requests_.urgent()) {
        record_stop(StopReason::signal);
        return kInterruptedExitCode;
      }
      if (stopped_while_starting(attempt)) return record_stop(StopReason::signal);

      const std::optional<Error> loss = unannounced_error(attempt);
      const bool recoverable = loss ? loss->recoverable : is_recoverable(attempt);
      if (!recoverable || restarts_ == options_.max_restarts || requests_.any()) {
        return loss ? record_failure(*loss) : attempt.code;
      }
      if (loss) warn(loss->message);
      if (!prepare_restart(attempt)) return record_stop(StopReason::time_limit);
    }
  }

 private:
  std::vector<std::string> command() const {
    ConfigSource source = source_;
    if (micro_batch_) source.overrides.push_back(fmt::format("train.micro_batch_size={}", *micro_batch_));
    if (restarts_ > 0 && config_.train.time_limit) {
      source.overrides.push_back(
          fmt::format("train.time_limit={:.3f}s", std::max(time_left().count(), 1e-3)));
    }
    return mpirun_command(options_.ranks, options_.mpirun_options, train_command(source));
  }

  Seconds time_left() const {
    return config_.train.time_limit.value_or(Seconds::max()) - (Clock::now() - started_at_);
  }

  // Our signal kills mpirun, or a rank, that has no handler for it yet. No training is lost then.
  bool stopped_while_starting(const Attempt& attempt) const {
    return requests_.any() && !attempt.ranks_chose_code() && !attempt.status;
  }

  static bool is_recoverable(const Attempt& attempt) {
    if (attempt.status) return attempt.status->error->recoverable;
    return attempt.code == static_cast<int>(Category::distributed);
  }

  // What happened, if no rank lived to tell.
  std::optional<Error> unannounced_error(const Attempt& attempt) const {
    if (attempt.ranks_chose_code()) return std::nullopt;
    const std::optional<int> signal = attempt.fatal_signal();
    if (attempt.killed_rank && signal) {
      const auto& [rank, host] = *attempt.killed_rank;
      Error error(Category::distributed, fmt::format("rank {} on {} was killed by signal {} ({})", rank, host,
                                                     *signal, strsignal(*signal)));
      if (signal == SIGKILL) error.message += "\nLinux does that when a host runs out of memory.";
      error.rank = rank;
      return error;
    }
    Error error(Category::distributed, fmt::format("mpirun ended with exit code {}", attempt.code));
    // A command that has never got a job going is wrong, not unlucky.
    error.recoverable = attempt.status || restarts_ > 0 || signal == SIGKILL;
    if (!error.recoverable) error.message += " before training began";
    return error;
  }

  // Returns false if the time limit leaves no room for a restart.
  bool prepare_restart(const Attempt& attempt) {
    const Seconds pause = std::min(kFirstPause * std::exp2(restarts_), kLongestPause);
    if (pause >= time_left()) return false;
    ++restarts_;
    std::string plan =
        fmt::format("restart {} of {} in {} s", restarts_, options_.max_restarts, pause.count());
    if (attempt.code == static_cast<int>(Category::memory) && attempt.status->micro_batch_size) {
      micro_batch_ = ceil_div(*attempt.status->micro_batch_size, 2);
      plan += fmt::format(", with train.micro_batch_size={}", *micro_batch_);
    }
    notice(plan);
    requests_.collect(std::chrono::ceil<std::chrono::nanoseconds>(pause));
    return true;
  }

  int record_stop(StopReason reason) const {
    const std::vector<int64_t> saved = CheckpointStore(config_.output).steps();
    record({.state = RunStatus::State::stopped, .step = saved.empty() ? 0 : saved.front(), .reason = reason});
    return kStoppedExitCode;
  }

  int record_failure(const Error& error) const {
    announce_error(error.report());
    record({.state = RunStatus::State::failed,
            .step = read_status(config_.output).value_or(RunStatus()).step,
            .error = error});
    return static_cast<int>(error.category);
  }

  // The folder may be another job's by now, and then status.json is not ours to write.
  void record(const RunStatus& status) const {
    if (has_finished(config_.output)) return;
    try {
      RunLock::if_free(config_.output, [&] { write_status(config_.output, status); });
    } catch (const Error& error) {
      warn(error.message);
    }
  }

  StopRequests requests_;  // first, so that a signal is safe from here on
  const Clock::time_point started_at_ = Clock::now();
  const ConfigSource& source_;
  const LaunchOptions& options_;
  const Config config_;
  int restarts_ = 0;
  std::optional<int64_t> micro_batch_;
};

}  // namespace

std::vector<std::string> train_command(const ConfigSource& source) {
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe"), "train", source.file};
  command.insert(command.end(), source.overrides.begin(), source.overrides.end());
  return command;
}

Config preview_config(const ConfigSource& source) {
  if (std::error_code ignored; std::filesystem::is_other(source.file, ignored)) {
    fail(Category::config, "the config {} must be a file, since every rank reads it at every start",
         source.file);
  }
  Config config = read_config(load_yaml(source.file, source.overrides));
  check_run_folder(config);
  return config;
}

int supervise(const ConfigSource& source, const LaunchOptions& options) {
  return Supervisor(source, options).run();
}

}  // namespace lockstep
