#pragma once

#include <optional>
#include <span>
#include <string>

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

/// Finds who is holding up the job, from the answers by rank; a rank that gave none is frozen, dead or cut
/// off. Returns nothing if all answered and the rest may be waiting for one that is still making progress.
std::optional<Error> diagnose_stall(std::span<const std::optional<Whereabouts>> answers,
                                    std::span<const std::string> hosts, Seconds timeout);

}  // namespace lockstep
