#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "emulator/doubles/nccl_group.h"
#include "emulator/gpu/streams.h"

namespace lockstep::emulator {

/// A send and its receive count as a collective of two ranks.
enum class CollectiveKind { all_reduce, all_gather, reduce_scatter, all_to_all, send, receive };

/// All that the ranks must agree on. It heads each message.
struct CollectiveCall {
  GroupId group;
  CollectiveKind kind;
  ncclDataType_t type;
  size_t count;  ///< As NCCL counts: one rank's share of an all-gather, a reduce-scatter or an all-to-all.

  bool operator==(const CollectiveCall&) const = default;
};

/// What is particular to this rank.
struct Operands {
  const void* send = nullptr;
  void* receive = nullptr;
  std::optional<int> peer;  ///< The other end of a send or a receive, as a rank in the group.
};

/// Zero for a type that is not emulated.
size_t size_of(ncclDataType_t type);

/// Puts a collective on the stream. It reads `send` when it starts and writes `receive` when it ends.
Mark queue_collective(const std::shared_ptr<Group>& group, CollectiveCall call, Operands operands,
                      cudaStream_t stream);

/// A GPU does not wait to be asked. So if another rank is waiting for this one, this runs the oldest
/// collective, which is the one that is wanted or stands before it. True if it has ended.
bool serve_waiting_peers();

/// The group's collectives end at once, with no result.
void abort_collectives(Group& group);

}  // namespace lockstep::emulator
