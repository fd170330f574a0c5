#pragma once

#include <span>
#include <vector>

#include <lockstep/core/base/clock.h>

namespace lockstep {

/// Spots a rank that is slower than the others of its pipeline stage step after step, and not just now and
/// then.
class SlowRanks {
 public:
  struct Finding {
    int rank;
    double seconds;
    double usual_seconds;
  };

  explicit SlowRanks(int stages) : stages_(stages) {}

  /// Takes the time that each rank spent on its stage's work, in a step of this length. Returns each slow
  /// rank once.
  std::vector<Finding> observe(std::span<const double> seconds, Seconds step);

 private:
  int stages_;
  std::vector<Seconds> evidence_;
};

}  // namespace lockstep
