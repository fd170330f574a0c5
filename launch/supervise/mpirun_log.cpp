#include <csignal>
#include <cstdio>
#include <cstring>
#include <sstream>
#include <utility>

#include <lockstep/launch/supervise/mpirun_log.h>

namespace lockstep {
namespace {

void show(const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

bool has(std::string_view line, std::string_view words) {
  return line.find(words) != std::string_view::npos;
}

// "mpirun noticed that process rank 1 with PID 0 on node gpu07 exited on signal 9 (Killed)."
std::optional<MpirunLog::KilledRank> find_killed_rank(const std::string& line) {
  if (!has(line, " noticed that process rank ")) return std::nullopt;
  MpirunLog::KilledRank killed{};
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    if (word == "rank") words >> killed.rank;
    if (word == "node") words >> killed.host;
  }
  return killed;
}

// "srun: error: gpu07: task 1: Killed", or "tasks 8-15". SIGTERM is how srun ends the others.
std::optional<MpirunLog::KilledRank> find_killed_task(const std::string& line) {
  if (!line.starts_with("srun: error: ") || !has(line, ": task")) return std::nullopt;
  MpirunLog::KilledRank killed{};
  std::istringstream words(line);
  std::string skipped;
  if (!(words >> skipped >> skipped >> killed.host >> skipped >> killed.rank)) return std::nullopt;
  killed.host.pop_back();
  for (int signal = 1; signal <= SIGSYS; ++signal) {
    if (signal != SIGTERM && has(line, std::string(": ") + strsignal(signal))) killed.signal = signal;
  }
  return killed.signal ? std::optional(killed) : std::nullopt;
}

}  // namespace

void MpirunLog::add(std::string_view text) {
  for (const char letter : text) {
    if (letter == '\0') continue;  // Open MPI 5 ends its banners with one
    partial_line_ += letter;
    if (letter == '\n') add_line(std::exchange(partial_line_, {}));
  }
}

void MpirunLog::finish() {
  show(std::exchange(held_rule_, {}) + std::exchange(partial_line_, {}));
}

void MpirunLog::add_line(const std::string& line) {
  const bool is_rule = line.starts_with("----------");
  if (in_needless_banner_) {
    in_needless_banner_ = !is_rule;
    return;
  }
  if (const std::string rule = std::exchange(held_rule_, {}); !rule.empty()) {
    const std::optional<KilledRank> killed = find_killed_rank(line);
    if (killed) killed_rank_ = killed;
    in_needless_banner_ = killed || has(line, "Primary job  terminated normally") ||
                          has(line, "MPI_ABORT was invoked") ||
                          has(line, " has exited due to process rank ") ||
                          has(line, " detected that one or more processes exited with non-zero status");
    if (in_needless_banner_) return;
    show(rule);
  }
  if (!killed_rank_) killed_rank_ = find_killed_task(line);
  if (line.starts_with("error[distributed]")) ranks_lost_contact_ = true;
  if (is_rule) {
    held_rule_ = line;
  } else if (!has(line, ": Forwarding signal ")) {
    show(line);
  }
}

}  // namespace lockstep
