#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/distributed/mesh.h>
#include <lockstep/experiment/config.h>

namespace lockstep {

/// How a job's work is shared out and its memory saved. No part of it changes the model that is trained.
struct Layout {
  /// Refuses a config whose tensor groups, stages and other groups do not divide the ranks.
  static Layout of(const Config& config, int ranks);

  int peers() const { return ranks / parallel.tensor / parallel.pipeline; }  ///< See Mesh.
  int replicas() const { return peers() / parallel.context; }
  Mesh mesh(int rank) const {
    return {rank, ranks, parallel.tensor, parallel.pipeline, parallel.expert, parallel.context};
  }

  /// "4 data x 2 tensor x 2 pipeline, ZeRO 1"
  std::string description() const;

  /// Every choice, as the overrides that make it. Those that few jobs need are left out where both this and
  /// `given` are without them.
  std::vector<std::string> overrides(const ParallelConfig& given) const;

  int ranks = 1;
  ParallelConfig parallel;
  Recompute recompute = Recompute::none;
  std::optional<int64_t> micro_batch;  ///< The most samples in a pass. Absent while it is still to be chosen.
  bool is_bitwise = false;
  bool keeps_ops_apart = false;  ///< So that each element-wise op's result can be checked.
};

/// Whether no tensor group spans nodes, if each node runs that many consecutive ranks.
constexpr bool tensor_groups_fit(int tensor, int ranks, int ranks_per_node) {
  return ranks <= ranks_per_node || ranks_per_node % tensor == 0;
}

/// Refuses the config unless they do.
void check_tensor_groups_fit(const Config& config, int ranks, int ranks_per_node);

}  // namespace lockstep
