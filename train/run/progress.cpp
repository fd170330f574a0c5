#include <cmath>
#include <cstdlib>
#include <filesystem>

#include <fmt/format.h>
#include <unistd.h>

#include <lockstep/core/base/log.h>
#include <lockstep/train/run/progress.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

std::string as_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

// mpirun gives each rank a pseudo-terminal and copies from it, so what counts is where mpirun itself writes.
bool writes_to_terminal() {
  if (isatty(STDOUT_FILENO) == 0) return false;
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return true;
  std::error_code unreadable;
  const std::string file = std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", getppid()), unreadable);
  return file.starts_with("/dev/pts/") || file.starts_with("/dev/tty");
}

}  // namespace

Progress::Progress(int64_t steps) : steps_(steps), on_terminal_(writes_to_terminal()) {}

void Progress::show(const StepMetrics& metrics) {
  constexpr double kFading = 0.98;
  recent_seconds_ = recent_seconds_ * kFading + metrics.seconds;
  recent_amount_ = recent_amount_ * kFading + metrics.amount();
  recent_steps_ = recent_steps_ * kFading + 1;

  const Clock::time_point now = Clock::now();
  const bool is_first = !shown_at_;
  const bool is_last = metrics.step == steps_;
  if (!is_first && !is_last && now - *shown_at_ < (on_terminal_ ? 200ms : 10s)) return;
  shown_at_ = now;
  const double seconds_left = static_cast<double>(steps_ - metrics.step) * recent_seconds_ / recent_steps_;
  const std::string line =
      fmt::format("step {}/{}  loss {:.4f}  {:.0f} {}/s  {} left", metrics.step, steps_, metrics.loss,
                  recent_amount_ / recent_seconds_, metrics.unit(), as_duration(seconds_left));
  if (on_terminal_ && !is_last) {
    say_briefly(line);
  } else {
    say(line);
  }
  if (is_first) recent_seconds_ = recent_amount_ = recent_steps_ = 0;  // it paid for warming up
}

void Progress::show(const Evaluation& evaluation, int64_t step) {
  say(fmt::format("step {}/{}  eval loss {:.4f} on {} samples{}", step, steps_, evaluation.loss,
                  evaluation.samples,
                  evaluation.accuracy && !evaluation.has_perplexity
                      ? fmt::format(", accuracy {:.4f}", *evaluation.accuracy)
                      : ""));
}

}  // namespace lockstep
