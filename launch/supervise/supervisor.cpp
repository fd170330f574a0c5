#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>

#include <unistd.h>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/launch/supervise/attempt.h>
#include <lockstep/launch/supervise/host_pool.h>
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
      : source_(source),
        options_(options),
        config_(preview_config(source)),
        launcher_{!options.srun_nodes.empty(), options.mpirun_options} {
    check_min_ranks(options.min_ranks, options.ranks);
    if (!options.min_ranks) return;
    std::vector<Host> hosts =
        launcher_.is_srun ? share_among_nodes() : take_hosts(launcher_.options, options.ranks);
    if (hosts.empty()) {
      warn("--min-ranks has no hosts to choose from. List them after --, with --hostfile or --host");
    } else {
      pool_.emplace(std::move(hosts), Layout::of(config_, options.ranks), *options.min_ranks);
    }
  }

  int run() {
    while (true) {
      requests_.collect();
      if (requests_.any()) return record_stop(StopReason::signal);
      const int64_t saved_before = pool_ ? newest_checkpoint() : 0;
      const Attempt attempt = run_attempt(command(), config_.output, requests_);
      if (attempt.code == 0 || attempt.code == kStoppedExitCode) return attempt.code;
      if (requests_.urgent()) {
        record_stop(StopReason::signal);
        return kInterruptedExitCode;
      }
      if (stopped_while_starting(attempt)) return record_stop(StopReason::signal);

      const std::optional<Error> loss = unannounced_error(attempt);
      if (pool_ && !requests_.any()) {
        if (newest_checkpoint() > saved_before) restarts_ = 0;
        try {
          if (go_on_without_unfit_hosts(attempt, loss)) continue;
        } catch (const Error& error) {
          return record_failure(error);
        }
      }
      const bool recoverable = loss ? loss->recoverable : is_recoverable(attempt);
      if (!recoverable || restarts_ == options_.max_restarts || requests_.any()) {
        return loss ? record_failure(*loss) : attempt.code;
      }
      if (loss) warn(loss->message);
      if (!prepare_restart(attempt)) return record_stop(StopReason::time_limit);
    }
  }

 private:
  std::vector<Host> share_among_nodes() const {
    std::vector<Host> hosts;
    const int each = ceil_div(options_.ranks, narrow<int>(options_.srun_nodes.size()));
    hosts.reserve(options_.srun_nodes.size());
    for (const std::string& node : options_.srun_nodes) hosts.push_back({node, each});
    return hosts;
  }

  std::string program() const {
    return options_.program.empty() ? train_command(source_)[0] : options_.program;
  }

  std::vector<std::string> command() const {
    ConfigSource source = source_;
    if (pool_) std::ranges::copy(pool_->overrides(), std::back_inserter(source.overrides));
    if (micro_batch_) source.overrides.push_back(fmt::format("train.micro_batch_size={}", *micro_batch_));
    if (has_restarted_ && config_.train.time_limit) {
      source.overrides.push_back(
          fmt::format("train.time_limit={:.3f}s", std::max(time_left().count(), 1e-3)));
    }
    std::vector<std::string> train = train_command(source);
    train[0] = program();
    return pool_ ? launcher_.command(pool_->placement(), train)
                 : mpirun_command(options_.ranks, launcher_.options, train);
  }

  int64_t newest_checkpoint() const {
    const std::vector<int64_t> saved = CheckpointStore(config_.output).steps();
    return saved.empty() ? 0 : saved.front();
  }

  static std::optional<HostPool::Blame> blame_for(const std::optional<Error>& error) {
    if (!error || !error->rank) return std::nullopt;
    // A device error before any training is more likely the job's than one host's, and the probes will tell.
    if (error->category == Category::device && error->recoverable) return {{*error->rank, true}};
    // Other distributed errors have the rank that noticed, which need not be the one at fault.
    if (error->category == Category::distributed &&
        error->message.starts_with(fmt::format("rank {} on ", *error->rank)))
      return {{*error->rank, false}};
    return std::nullopt;
  }

  // Such a restart needs no pause, and the hosts limit how many there can be.
  bool go_on_without_unfit_hosts(const Attempt& attempt, const std::optional<Error>& loss) {
    const auto category = loss ? loss->category : static_cast<Category>(attempt.code);
    if (category != Category::distributed && category != Category::device) return false;
    const std::vector<ProbeResult> probes =
        probe_hosts(pool_->hosts(), launcher_, program(), config_, requests_);
    if (requests_.any()) return true;  // it is the stop that goes on
    // If no host works from the start, the job's own error says best what is wrong.
    const auto has_answered = [](const ProbeResult& probe) { return probe.answer.has_value(); };
    if (!has_restarted_ && !loss && std::ranges::none_of(probes, has_answered)) return false;
    if (!pool_->leave_out_unfit(blame_for(loss || !attempt.status ? loss : attempt.status->error), probes,
                                config_))
      return false;
    has_restarted_ = true;
    micro_batch_.reset();  // it was found for another layout
    return true;
  }

  Seconds time_left() const {
    return config_.train.time_limit.value_or(Seconds::max()) - (Clock::now() - started_at_);
  }

  // Our signal kills mpirun, or a rank, that has no handler for it yet. No training is lost then.
  bool stopped_while_starting(const Attempt& attempt) const {
    return requests_.any() && !attempt.ranks_chose_code() && !attempt.status;
  }

  bool is_recoverable(const Attempt& attempt) const {
    // Smaller passes would change the bits.
    if (config_.train.bitwise && attempt.code == static_cast<int>(Category::memory)) return false;
    if (attempt.status) return attempt.status->error->recoverable;
    return attempt.code == static_cast<int>(Category::distributed);
  }

  // What happened, if no rank lived to tell.
  std::optional<Error> unannounced_error(const Attempt& attempt) const {
    if (attempt.ranks_chose_code()) return std::nullopt;
    const std::optional<int> signal = attempt.fatal_signal();
    if (attempt.killed_rank && signal) {
      const int rank = attempt.killed_rank->rank;
      const std::string& host = attempt.killed_rank->host;
      Error error(Category::distributed, fmt::format("rank {} on {} was killed by signal {} ({})", rank, host,
                                                     *signal, strsignal(*signal)));
      if (signal == SIGKILL) error.message += "\nLinux does that when a host runs out of memory.";
      error.rank = rank;
      return error;
    }
    Error error(Category::distributed,
                fmt::format("{} ended with exit code {}", launcher_.name(), attempt.code));
    // A command that has never got a job going is wrong, not unlucky.
    error.recoverable = attempt.status || has_restarted_ || signal == SIGKILL;
    if (!error.recoverable) error.message += " before training began";
    return error;
  }

  // Returns false if the time limit leaves no room for a restart.
  bool prepare_restart(const Attempt& attempt) {
    const Seconds pause = std::min(kFirstPause * std::exp2(restarts_), kLongestPause);
    if (pause >= time_left()) return false;
    ++restarts_;
    has_restarted_ = true;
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
    record({.state = RunStatus::State::stopped, .step = newest_checkpoint(), .reason = reason});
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
  Launcher launcher_;
  std::optional<HostPool> pool_;  // under --min-ranks
  int restarts_ = 0;              // that count towards the limit
  bool has_restarted_ = false;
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

void check_min_ranks(std::optional<int> least, int ranks) {
  if (least > ranks)
    fail(Category::config, "--min-ranks is {}, which is more than the job's {}", *least, ranks);
}

int supervise(const ConfigSource& source, const LaunchOptions& options) {
  return Supervisor(source, options).run();
}

}  // namespace lockstep
