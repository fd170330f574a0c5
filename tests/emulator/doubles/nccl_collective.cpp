#include "emulator/doubles/nccl_collective.h"

#include <algorithm>
#include <array>
#include <set>

#include "emulator/gpu/numbers.h"
#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

/// Each rank sends a message to every peer and takes one from each, so none ends before all have started. The
/// peers are the whole group, this rank included, or the other end of a send or a receive.
struct Collective {
  std::shared_ptr<Group> group;
  CollectiveCall call;
  Operands operands;
  int64_t number;
  Mark end;
  std::vector<std::unique_ptr<Message>> outgoing;  // by peer
  std::vector<std::unique_ptr<Message>> incoming;

  std::span<const Member> peers() const {
    const std::span<const Member> members = group->members;
    return operands.peer ? members.subspan(*operands.peer, 1) : members;
  }
  size_t bytes() const { return call.count * size_of(call.type); }
  const std::byte* input_of(size_t peer) const { return incoming[peer]->bytes().data() + sizeof call; }
  std::byte* output() const { return static_cast<std::byte*>(operands.receive); }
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
  constexpr std::array kNames{"an all-reduce", "an all-gather", "a reduce-scatter",
                              "an all-to-all", "a send",        "a receive"};
  return fmt::format("{} of {} elements of type {} in group {}.{}", kNames.at(static_cast<size_t>(call.kind)),
                     call.count, static_cast<int>(call.type), call.group.root, call.group.serial);
}

/// The call that the peers must be in.
CollectiveCall counterpart(CollectiveCall call) {
  if (call.kind == CollectiveKind::send) {
    call.kind = CollectiveKind::receive;
  } else if (call.kind == CollectiveKind::receive) {
    call.kind = CollectiveKind::send;
  }
  return call;
}

/// A send never meets anything but a receive, so two ranks that both send first wait for ever.
int tag_of(const CollectiveCall& call) {
  if (call.kind == CollectiveKind::send) return kSendTag;
  return call.kind == CollectiveKind::receive ? kReceiveTag : kCollectiveTag;
}

std::span<const std::byte> input_for(const Collective& collective, const Member& peer) {
  if (collective.call.kind == CollectiveKind::receive) return {};
  const bool scatters = collective.call.kind == CollectiveKind::reduce_scatter ||
                        collective.call.kind == CollectiveKind::all_to_all;
  const size_t share = scatters ? peer.rank : 0;
  return {static_cast<const std::byte*>(collective.operands.send) + share * collective.bytes(),
          collective.bytes()};
}

std::unique_ptr<Message> listen_to(const Member& peer, const CollectiveCall& call) {
  return Message::receive(peer.world_rank, tag_of(counterpart(call)));
}

void start(Collective& collective) {
  for (const Member& peer : collective.peers()) {
    Bytes message;
    append<CollectiveCall>(message, {&collective.call, 1});
    append(message, input_for(collective, peer));
    collective.outgoing.push_back(
        Message::send(peer.world_rank, tag_of(collective.call), std::move(message)));
    collective.incoming.push_back(listen_to(peer, collective.call));
  }
}

bool exchanged(Collective& collective) {
  bool all = true;
  for (size_t peer = 0; peer < collective.incoming.size(); ++peer) {
    std::unique_ptr<Message>& input = collective.incoming[peer];
    const bool arrived = input->complete();
    const bool stale = arrived && network().aborted.contains(read_at<CollectiveCall>(input->bytes()).group);
    if (stale) input = listen_to(collective.peers()[peer], collective.call);
    all &= arrived && !stale;
    all &= collective.outgoing[peer]->complete();
  }
  return all;
}

void gather(const Collective& collective) {
  for (size_t peer = 0; peer < collective.incoming.size(); ++peer) {
    std::copy_n(collective.input_of(peer), collective.bytes(),
                collective.output() + peer * collective.bytes());
  }
}

/// In the order of ranks. Like a ring, it rounds to the type after each addition.
void sum(const Collective& collective) {
  const auto [group, kind, nccl_type, count] = collective.call;
  const cudaDataType type = nccl_type == ncclBfloat16  ? CUDA_R_16BF
                            : nccl_type == ncclFloat16 ? CUDA_R_16F
                                                       : CUDA_R_32F;
  std::vector<float> total(count);
  std::vector<float> term(count);
  std::copy_n(collective.input_of(0), collective.bytes(), collective.output());
  for (size_t rank = 1; rank < collective.incoming.size(); ++rank) {
    read_floats(type, collective.output(), count, total.data());
    read_floats(type, collective.input_of(rank), count, term.data());
    std::ranges::transform(total, term, total.begin(), std::plus());
    write_floats(type, total.data(), count, collective.output());
  }
}

void write_result(const Collective& collective) {
  switch (collective.call.kind) {
    case CollectiveKind::all_reduce:
    case CollectiveKind::reduce_scatter:
      return sum(collective);
    case CollectiveKind::all_gather:
    case CollectiveKind::all_to_all:
    case CollectiveKind::receive:
      return gather(collective);
    case CollectiveKind::send:
      return;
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
  for (size_t peer = 0; peer < collective.incoming.size(); ++peer) {
    const auto theirs = read_at<CollectiveCall>(collective.incoming[peer]->bytes());
    if (theirs == counterpart(collective.call)) continue;
    group.fail(ncclInvalidUsage, fmt::format("mismatched collectives: rank {} is in {}, and rank {} in {}",
                                             world_rank(), to_string(collective.call),
                                             collective.peers()[peer].world_rank, to_string(theirs)));
    return Progress::stuck;
  }
  write_result(collective);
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

Mark queue_collective(const std::shared_ptr<Group>& group, CollectiveCall call, Operands operands,
                      cudaStream_t stream) {
  auto collective =
      std::make_shared<Collective>(Collective{group, call, operands, ++gpu().counts.collectives});
  CUstream_st& target = stream_of(stream);
  target.queue.push_back({.run = [collective] { return run(*collective); }});
  network().unfinished.push_back(collective);
  return collective->end = target.end();
}

bool serve_waiting_peers() {
  if (network().unfinished.empty() || gpu().failure != cudaSuccess) return false;
  const std::shared_ptr<Collective> oldest = network().unfinished.front();
  if (oldest->group->error != ncclSuccess) return false;
  constexpr std::array kTags{kCollectiveTag, kSendTag, kReceiveTag};
  if (oldest->outgoing.empty() && std::ranges::none_of(kTags, Message::is_waiting)) return false;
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
