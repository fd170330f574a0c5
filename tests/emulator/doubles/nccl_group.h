#pragma once

#include <memory>
#include <string>
#include <vector>

#include <nccl.h>

#include "emulator/doubles/mpi_messages.h"

namespace lockstep::emulator {

/// The contents of an ncclUniqueId.
struct GroupId {
  int root;    ///< The MPI rank that made it, which must be a member.
  int serial;  ///< Counts that rank's ids from 1.

  auto operator<=>(const GroupId&) const = default;
};

struct Member {
  int rank;  ///< In the group.
  int size;
  int world_rank;
  int gpu;
  size_t host;  // NCCL_HOSTID makes ranks of one host look like strangers
};

/// What a communicator and its queued collectives share.
class Group {
 public:
  /// Starts to look for the other members.
  Group(GroupId id, int rank, int size);

  /// Makes progress, and never blocks. True once the members are known, or the group has failed.
  bool connect();

  /// An asynchronous error. Only ncclCommAbort can follow it.
  void fail(ncclResult_t status, const std::string& reason);

  GroupId id;
  Member self;
  std::vector<Member> members;  ///< By rank.
  ncclResult_t error = ncclSuccess;
  bool aborted = false;

 private:
  void collect_members();
  void adopt(const Bytes& table);

  std::unique_ptr<Message> greeting_;  ///< At the root, as is the table.
  Bytes table_;
  std::unique_ptr<Message> incoming_;
  std::vector<std::unique_ptr<Message>> outgoing_;
};

/// What ncclGetLastError returns.
std::string& last_nccl_error();

}  // namespace lockstep::emulator
