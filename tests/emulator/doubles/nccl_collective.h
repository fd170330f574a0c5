#pragma once

#include <cstdint>
#include <memory>

#include "emulator/doubles/nccl_group.h"
#include "emulator/gpu/streams.h"

namespace lockstep::emulator {

enum class CollectiveKind { all_reduce, all_gather };

/// All that the ranks must agree on. It heads each message.
struct CollectiveCall {
  GroupId group;
  CollectiveKind kind;
  ncclDataType_t type;
  size_t count;

  bool operator==(const CollectiveCall&) const = default;
};

/// Zero for a type that is not emulated.
size_t size_of(ncclDataType_t type);

/// Puts a collective on the stream. It reads `send` when it starts and writes `receive` when it ends.
Mark queue_collective(const std::shared_ptr<Group>& group, CollectiveCall call, const void* send,
                      void* receive, cudaStream_t stream);

/// A GPU does not wait to be asked. So if another rank is waiting for this one's oldest collective, this
/// runs it, and returns true.
bool serve_waiting_peers();

/// The group's collectives end at once, with no result.
void abort_collectives(Group& group);

}  // namespace lockstep::emulator
