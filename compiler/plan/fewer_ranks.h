#pragma once

#include <lockstep/compiler/plan/job_plan.h>

// Layouts for a job that has lost hosts. `room` is the ranks that each remaining host can run. A layout has
// at least `least_ranks`, and no more than `given` has.
namespace lockstep {

/// `given` with as many of its replicas as there is room for, whether or not it fits their memory.
std::optional<Layout> with_fewer_replicas(Layout given, std::span<const int> room, int least_ranks);

/// That layout if it fits, and otherwise the fastest that does. Of a bitwise one, only the replicas and the
/// ZeRO stage change.
std::optional<Layout> layout_for_fewer_ranks(const Experiment& experiment, const Layout& given,
                                             const Hardware& hardware, std::span<const int> room,
                                             int least_ranks);

}  // namespace lockstep
