#pragma once

#include <lockstep/train/checkpoint/reader.h>

namespace lockstep {

/// The checkpoint that `train.from` names, which is only read. Nothing without that key, or if the branch has
/// a checkpoint of its `own`. All ranks call it.
std::optional<Checkpoint> open_trunk(const Config& config, const std::optional<Checkpoint>& own,
                                     const World& world);

/// Refuses a config that cannot go on from it, and gives it the state that the branch starts with: each
/// source that the trunk had goes on where it was. It comes before the program is built.
void adopt_trunk(Checkpoint& trunk, Experiment& experiment, const RunIdentity& identity);

}  // namespace lockstep
