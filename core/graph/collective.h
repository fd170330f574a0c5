#pragma once

#include <cstdint>
#include <string>

#include <lockstep/core/base/dtype.h>

namespace lockstep {

/// A direction through the mesh of ranks. It stands for the line of `size` ranks, `stride` apart, that passes
/// through whichever rank uses it. So replicas issue the very same collectives.
struct Group {
  int stride = 1;
  int size = 1;

  int index_of(int rank) const { return rank / stride % size; }
  int member(int rank, int index) const { return rank + (index - index_of(rank)) * stride; }
  auto operator<=>(const Group&) const = default;
};

/// One exchange in a group. All who take part must issue an equal one at the same point of their programs.
struct Collective {
  enum class Kind {
    all_reduce,      ///< Every member receives the sum.
    all_gather,      ///< Every member receives all members' parts, in the group's order.
    reduce_scatter,  ///< Every member receives its own part of the sum.
    all_to_all,      ///< Every member receives its own part of each member's parts, in the group's order.
    transfer,        ///< One member sends to another. The rest take no part.
  };

  Kind kind = Kind::all_reduce;
  Group group;
  DType dtype = DType::f32;
  int64_t count = 0;  ///< Elements: of one member's part, where there are parts.
  int from = 0;       ///< The ends of a transfer, as indices in the group.
  int to = 0;

  size_t bytes() const { return static_cast<size_t>(count) * size_of(dtype); }
  bool operator==(const Collective&) const = default;
};

std::string_view name_of(Collective::Kind kind);

/// "all_reduce of 4096 fp32 among ranks 0, 2, 4", as `rank` issues it.
std::string to_string(const Collective& collective, int rank);

/// Runs collectives on a device's communication stream.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Makes a group ready for use. All ranks of the job call this together, also those that will not use it.
  virtual void connect(const Group& group, bool takes_part) = 0;

  /// Queues the collective and returns. If `send` is `receive`, it works in place on a buffer of all parts.
  /// A transfer has only one of the two, and an all-to-all is never in place.
  virtual void start(const Collective& collective, const void* send, void* receive) = 0;

  /// Throws if a queued collective has failed. Such a collective never ends, so every wait calls this.
  virtual void check() {}

  /// Gives up what is queued, so that the device is free again. Nothing may be started afterwards.
  virtual void abort() {}
};

}  // namespace lockstep
