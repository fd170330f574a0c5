#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// Copies mpirun's standard error to ours, less the banners that only say that the job has ended. mpirun's
/// own --quiet would also hide why a job cannot start, and which rank was killed.
class MpirunLog {
 public:
  struct KilledRank {
    int rank;
    std::string host;
    std::optional<int> signal;  ///< From srun, whose exit code may be that of another rank.
  };

  void add(std::string_view text);

  /// Shows what is being held back.
  void finish();

  const std::optional<KilledRank>& killed_rank() const { return killed_rank_; }

  /// Whether a rank has announced a `distributed` error.
  bool ranks_lost_contact() const { return ranks_lost_contact_; }

 private:
  void add_line(const std::string& line);

  std::string partial_line_;
  std::string
      held_rule_;  ///< A line of dashes, until the next line tells whether it opens a needless banner.
  bool in_needless_banner_ = false;
  std::optional<KilledRank> killed_rank_;
  bool ranks_lost_contact_ = false;
};

}  // namespace lockstep
