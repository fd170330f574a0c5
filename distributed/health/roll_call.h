#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/clock.h>
#include <lockstep/core/base/error.h>

namespace lockstep {

/// One rank's answer when a stalled rank asks where everybody is.
struct Whereabouts {
  static Whereabouts decode(const std::string& text);
  std::string encode() const;

  Seconds idle{};  ///< Since its last progress.
  int64_t step = 0;
  activity::Depends depends = activity::Depends::on_itself;
  std::string what;
};

/// The answers to one rank's question. A rank counts as silent only once answers have stopped coming, since
/// thousands of them take many seconds to arrive.
class RollCall {
 public:
  using Clock = std::chrono::steady_clock;

  RollCall(int ranks, Clock::time_point now) : answers_(ranks), missing_(ranks), last_answer_(now) {}

  /// How long the caller waits for a further answer. Under UCX it may read as few as some tens a second.
  static Seconds patience(int ranks) { return Seconds(1 + ranks / 256.0); }

  void add(int rank, Whereabouts answer, Clock::time_point now);
  bool is_over(Clock::time_point now) const;

  /// By rank.
  std::span<const std::optional<Whereabouts>> answers() const { return answers_; }

 private:
  std::vector<std::optional<Whereabouts>> answers_;
  int missing_;
  Clock::time_point last_answer_;
};

/// Finds who is holding up the job, from the answers by rank; a rank that gave none is frozen, dead or cut
/// off. Returns nothing if all answered and the rest may be waiting for one that is still making progress.
std::optional<Error> diagnose_stall(std::span<const std::optional<Whereabouts>> answers,
                                    std::span<const std::string> hosts, Seconds timeout);

}  // namespace lockstep
