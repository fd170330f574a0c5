#pragma once

#include <lockstep/compiler/plan/estimate.h>
#include <lockstep/compiler/plan/memory_need.h>
#include <lockstep/compiler/plan/op_counts.h>
#include <lockstep/compiler/plan/slow_routes.h>

namespace lockstep {

/// What a job will take, worked out in one process with no device.
struct JobPlan {
  /// Builds the programs of all ranks, and checks them for races, mismatched collectives and deadlocks. The
  /// replicas between the first and the last are not built again: they run the same program on other parts of
  /// the buckets. Chooses a micro-batch size if the layout has none, as the job itself would.
  static JobPlan verified(const Experiment& experiment, const Layout& layout, const Cluster& cluster);

  int64_t passes() const { return std::ssize(typical.passes); }
  int64_t micro_batch() const { return split->micro_rows(); }

  /// The share of a step's work that is not on padding.
  double real_share() const;

  Layout layout;
  int fullest_rank = 0;
  MemoryNeed memory;   ///< Of that rank.
  OpCounts op_counts;  ///< Of its step.
  std::vector<SlowRoute> slow_routes;
  bool fits = false;
  std::optional<BatchSplit> split;
  BatchShare typical;  ///< The step that the count of ops and the estimate are of.
  std::vector<int> blocks_by_chunk;
  Estimate estimate;
};

}  // namespace lockstep
