#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include <lockstep/core/dtype.h>

namespace lockstep {

/// The ranks `first`, `first + stride`, ...: one line through the mesh of ranks.
struct Group {
  int first = 0;
  int stride = 1;
  int size = 1;

  int member(int index) const { return first + index * stride; }
  bool operator==(const Group&) const = default;
};

/// One exchange among a group. Every member must issue an equal one at the same point of its program.
struct Collective {
  enum class Kind {
    all_reduce,  ///< Every member receives the sum. May run in place.
    all_gather,  ///< Every member receives all members' elements, in the group's order.
  };

  Kind kind = Kind::all_reduce;
  Group group;
  DType dtype = DType::f32;
  int64_t count = 0;  ///< The elements that each member sends.

  bool operator==(const Collective&) const = default;
};

/// "all_reduce of 4096 fp32 among ranks 0, 2, 4".
std::string to_string(const Collective& collective);

/// Runs collectives on a device's communication stream.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Queues the collective and returns.
  virtual void start(const Collective& collective, const void* send, void* receive,
                     std::span<std::byte> workspace) = 0;

  /// Throws if a queued collective has failed. Such a collective never ends, so every wait calls this.
  virtual void check() {}

  /// Gives up what is queued, so that the device is free again. Nothing may be started afterwards.
  virtual void abort() {}
};

}  // namespace lockstep
