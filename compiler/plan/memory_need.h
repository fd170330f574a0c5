#pragma once

#include <string>
#include <utility>
#include <vector>

#include <lockstep/compiler/rank_program.h>

namespace lockstep {

/// The memory that one rank takes from its device, in bytes.
struct MemoryNeed {
  static MemoryNeed of(const RankProgram& program, const Config& config);

  /// All but what a GPU has in its host's memory.
  size_t peak() const {
    return weights + gradients + optimizer + activations + inputs + reserve + (is_on_gpu ? 0 : on_host());
  }
  size_t on_host() const { return snapshot + offloaded; }

  /// What makes up the peak, by name.
  std::vector<std::pair<std::string_view, size_t>> parts() const;

  /// "weights 1.20 GiB, gradients 2.40 GiB, ..."
  std::string description() const;

  size_t weights = 0;
  size_t gradients = 0;
  size_t optimizer = 0;  ///< Its state, and the master weights if they are a copy.
  size_t activations =
      0;                ///< With the kernels' workspaces, and the buckets that ZeRO 2 and 3 have in transit.
  size_t inputs = 0;    ///< Batches and constant tables.
  size_t reserve = 0;   ///< For all that is outside the arena.
  size_t snapshot = 0;  ///< Of a checkpoint.
  size_t offloaded = 0;
  bool is_on_gpu = false;
};

/// Of the copy that a checkpoint is written from. A run that does not save by steps has none if the
/// values are in the host's memory, and writes from where they are.
size_t snapshot_bytes(const RankProgram& program, const Config& config);

/// What the fullest rank needs at least, from arithmetic alone: its weights, gradients and optimizer state.
size_t least_memory(const Experiment& experiment, const Layout& layout);

}  // namespace lockstep
