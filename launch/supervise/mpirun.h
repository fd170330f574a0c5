#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

#include <lockstep/launch/supervise/mpirun_log.h>

namespace lockstep {

/// The mpirun command that runs `command` on `ranks` ranks. The user's `options` replace our defaults.
std::vector<std::string> mpirun_command(int ranks, const std::vector<std::string>& options,
                                        const std::vector<std::string>& command);

/// A running mpirun, or srun. It has a session of its own, so a terminal neither signals it nor suspends it
/// for writing, and it takes its ranks down if this process dies.
class Mpirun {
 public:
  enum class Output { shown, kept };

  explicit Mpirun(const std::vector<std::string>& command, Output output = Output::shown);
  Mpirun(const Mpirun&) = delete;
  Mpirun& operator=(const Mpirun&) = delete;
  ~Mpirun();

  /// Waits a moment, passing on what mpirun says. Once it has ended, returns its exit code, or 128 plus the
  /// signal that killed it. None of its processes is then left on this host.
  std::optional<int> poll(std::chrono::milliseconds moment);

  /// Sends the ranks SIGUSR1. That is lost if they are yet to start, and kills those that are just starting.
  void ask_to_stop() const;

  /// Ends the job without a checkpoint: by force, if mpirun has not done so in a few seconds.
  void terminate();

  const MpirunLog& log() const { return log_; }

  /// Both of its streams, under `Output::kept`.
  const std::string& kept_output() const { return kept_output_; }

 private:
  bool relay(std::chrono::milliseconds moment);
  void kill_orphans() const;

  Output output_;
  std::string kept_output_;
  pid_t pid_ = 0;
  int stderr_ = -1;
  MpirunLog log_;
  std::optional<std::chrono::steady_clock::time_point> kill_at_;
};

}  // namespace lockstep
