#include "emulator/doubles/nccl_collective.h"

#include <algorithm>
#include <set>

#include "emulator/gpu/numbers.h"
#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

// One tag serves every group, so ranks that order two groups' collectives differently see a mismatch
// where NCCL would deadlock.
constexpr int kCollectiveTag = kFirstTag;

/// Each rank sends its whole input to every rank, itself included, and combines them in the order of ranks.
struct Collective {
  std::shared_ptr<Group> group;
  CollectiveCall call;
  const void* send;
  void* receive;
  int64_t number;
  Mark end;
  std::vector<std::unique_ptr<Message>> outgoing;
  std::vector<std::unique_ptr<Message>> incoming;

  size_t bytes() const { return call.count * size_of(call.type); }
  const std::byte* input_of(size_t rank) const { return incoming[rank]->bytes().data() + sizeof call; }
};

struct Network {
  std::deque<std::shared_ptr<Collective>> unfinished;  // in the order of the calls
  std::set<GroupId> aborted;
};

Network& network() {
  static auto* const state = new Network;
  return *state;
}

std::string to_string(const CollectiveCall& call) {
  return fmt::format("{} of {} elements of type {} in group {}.{}",
                     call.kind == CollectiveKind::all_reduce ? "an all-reduce" : "an all-gather", call.count,
                     static_cast<int>(call.type), call.group.root, call.group.serial);
}

void start(Collective& collective) {
  Bytes message;
  append<CollectiveCall>(message, {&collective.call, 1});
  append<std::byte>(message, {static_cast<const std::byte*>(collective.send), collective.bytes()});
  for (const Member& member : collective.group->members) {
    collective.outgoing.push_back(Message::send(member.world_rank, kCollectiveTag, message));
    collective.incoming.push_back(Message::receive(member.world_rank, kCollectiveTag));
  }
}

bool exchanged(Collective& collective) {
  bool all = true;
  for (const Member& member : collective.group->members) {
    std::unique_ptr<Message>& input = collective.incoming[member.rank];
    const bool arrived = input->complete();
    const bool stale = arrived && network().aborted.contains(read_at<CollectiveCall>(input->bytes()).group);
    if (stale) input = Message::receive(member.world_rank, kCollectiveTag);
    all &= arrived && !stale;
    all &= collective.outgoing[member.rank]->complete();
  }
  return all;
}

void gather(const Collective& collective) {
  for (size_t rank = 0; rank < collective.incoming.size(); ++rank) {
    std::copy_n(collective.input_of(rank), collective.bytes(),
                static_cast<std::byte*>(collective.receive) + rank * collective.bytes());
  }
}

/// Like a ring, it rounds to the type after each rank's addition.
void sum(const Collective& collective) {
  const auto [group, kind, nccl_type, count] = collective.call;
  const cudaDataType type = nccl_type == ncclBfloat16  ? CUDA_R_16BF
                            : nccl_type == ncclFloat16 ? CUDA_R_16F
                                                       : CUDA_R_32F;
  std::vector<float> total(count);
  std::vector<float> term(count);
  std::copy_n(collective.input_of(0), collective.bytes(), static_cast<std::byte*>(collective.receive));
  for (size_t rank = 1; rank < collective.incoming.size(); ++rank) {
    read_floats(type, collective.receive, count, total.data());
    read_floats(type, collective.input_of(rank), count, term.data());
    std::ranges::transform(total, term, total.begin(), std::plus());
    write_floats(type, total.data(), count, collective.receive);
  }
}

Progress run(Collective& collective) {
  Group& group = *collective.group;
  if (group.aborted) return Progress::done;
  if (group.error == ncclInvalidUsage) return Progress::stuck;
  const Faults& faults = gpu().settings.faults;
  if (collective.number == faults.nccl_error) group.fail(ncclRemoteError, "a planted network error");
  if (collective.number == faults.nccl_hang || group.error != ncclSuccess) return Progress::pending;
  if (network().unfinished.front().get() != &collective) {
    group.fail(ncclInvalidUsage, "no stream or event orders this collective after the one before it");
    return Progress::stuck;
  }

  if (collective.outgoing.empty()) start(collective);
  if (!exchanged(collective)) return Progress::pending;
  for (const Member& member : group.members) {
    const auto theirs = read_at<CollectiveCall>(collective.incoming[member.rank]->bytes());
    if (theirs == collective.call) continue;
    group.fail(ncclInvalidUsage,
               fmt::format("mismatched collectives: rank {} is in {}, and rank {} in {}", world_rank(),
                           to_string(collective.call), member.world_rank, to_string(theirs)));
    return Progress::stuck;
  }
  collective.call.kind == CollectiveKind::all_reduce ? sum(collective) : gather(collective);
  network().unfinished.pop_front();
  return Progress::done;
}

}  // namespace

size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclUint8:
      return 1;
    case ncclBfloat16:
    case ncclFloat16:
      return 2;
    case ncclFloat32:
    case ncclInt32:
      return 4;
    case ncclInt64:
      return 8;
    default:
      return 0;
  }
}

Mark queue_collective(const std::shared_ptr<Group>& group, CollectiveCall call, const void* send,
                      void* receive, cudaStream_t stream) {
  auto collective =
      std::make_shared<Collective>(Collective{group, call, send, receive, ++gpu().counts.collectives});
  CUstream_st& target = stream_of(stream);
  target.queue.push_back({.run = [collective] { return run(*collective); }});
  network().unfinished.push_back(collective);
  return collective->end = target.end();
}

bool serve_waiting_peers() {
  if (network().unfinished.empty() || gpu().failure != cudaSuccess) return false;
  const std::shared_ptr<Collective> oldest = network().unfinished.front();
  if (oldest->group->error != ncclSuccess) return false;
  const auto is_waiting = [](const Member& peer) {
    return Message::is_waiting(peer.world_rank, kCollectiveTag);
  };
  if (oldest->outgoing.empty() && std::ranges::none_of(oldest->group->members, is_waiting)) return false;
  try {
    return advance(oldest->end) == Progress::done;
  } catch (const Refusal<cudaError_t>&) {
    return false;  // a kernel has faulted, as the program will hear at its next call
  }
}

void abort_collectives(Group& group) {
  group.aborted = true;
  network().aborted.insert(group.id);
  std::erase_if(network().unfinished, [&](const auto& one) { return one->group.get() == &group; });
}

}  // namespace lockstep::emulator
