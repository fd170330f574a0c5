#pragma once

#include <span>
#include <vector>

namespace lockstep {

/// Spots a rank that is slower than its peers step after step, and not just now and then.
class SlowRanks {
 public:
  struct Finding {
    int rank;
    double seconds;
    double usual_seconds;
  };

  /// Takes the time that each rank spent on the same work. Returns each slow rank once.
  std::vector<Finding> observe(std::span<const double> seconds);

 private:
  std::vector<int> strikes_;
};

}  // namespace lockstep
