// NCCL's entry points, for non-blocking communicators.

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <optional>
#include <vector>

#include "emulator/doubles/nccl_collective.h"
#include "emulator/gpu/handles.h"
#include "emulator/gpu/memory.h"
#include "emulator/gpu/state.h"

using namespace lockstep::emulator;

namespace {

struct Communicator {
  std::shared_ptr<Group> group;
  std::function<bool()> job;  // what ncclInProgress stands for: true once it is over
  bool job_polled = false;
  Mark last_collective;
  bool finalized = false;
  std::jthread progress;
  std::map<int, void*> buffers;  // by the peer of sends and receives, and under -1 for collectives
};

using Communicators = Handles<ncclComm_t, Communicator, ncclInvalidArgument>;

/// The GPU's and NCCL's own progress, which goes on while the program does something else.
void make_progress(const std::stop_token& stop, const std::shared_ptr<Group>& group) {
  using namespace std::chrono_literals;
  for (auto pause = 100us; !stop.stop_requested(); pause = std::min<decltype(pause)>(2 * pause, 10ms)) {
    std::this_thread::sleep_for(pause);
    const std::scoped_lock lock(gpu().mutex);
    if (!group->aborted && group->connect() && serve_waiting_peers()) pause = 50us;
  }
}

template <class Body>
ncclResult_t nccl_call(std::string_view name, Body&& body) {
  return entry_point<ncclResult_t>(name, [&] {
    try {
      through_runtime(ncclUnhandledCudaError, body);
    } catch (const Refusal<ncclResult_t>& refusal) {
      if (!refusal.reason.empty()) last_nccl_error() = refusal.reason;
      throw;
    }
  });
}

Communicator& idle_communicator(ncclComm_t handle) {
  Communicator& communicator = Communicators::get(handle);
  if (communicator.group->error != ncclSuccess) throw Refusal<ncclResult_t>{communicator.group->error};
  require(!communicator.job, ncclInvalidArgument,
          "the last call is still ncclInProgress: poll ncclCommGetAsyncError to ncclSuccess first");
  return communicator;
}

[[noreturn]] void start_job(Communicator& communicator, std::function<bool()> job) {
  communicator.job = std::move(job);
  communicator.job_polled = false;
  throw Refusal<ncclResult_t>{ncclInProgress};
}

void check_buffer(const void* start, size_t bytes) {
  require(bytes == 0 || is_device_memory(start, bytes), ncclInvalidArgument,
          "a buffer is not within device memory");
}

/// In place, the smaller buffer is this rank's share of the larger one. No other overlap is allowed.
void check_buffers(const Group& group, const CollectiveCall& call, const Operands& operands) {
  const size_t bytes = call.count * size_of(call.type);
  const auto* share = static_cast<const std::byte*>(operands.send);
  const auto* whole = static_cast<const std::byte*>(operands.receive);
  if (call.kind == CollectiveKind::reduce_scatter) std::swap(share, whole);
  const bool shared_out = call.kind != CollectiveKind::all_reduce;
  const size_t whole_bytes = shared_out ? bytes * group.members.size() : bytes;
  if (call.kind == CollectiveKind::all_to_all) {
    check_buffer(share, whole_bytes);
    require(share + whole_bytes <= whole || whole + whole_bytes <= share, ncclInvalidArgument,
            "the buffers overlap");
  }
  check_buffer(share, bytes);
  check_buffer(whole, whole_bytes);
  const bool in_place = share == whole + (shared_out ? bytes * group.self.rank : 0);
  require(in_place || share + bytes <= whole || whole + whole_bytes <= share, ncclInvalidArgument,
          "the buffers overlap, and the operation is not in place");
}

void check_transfer(const Group& group, const CollectiveCall& call, const Operands& operands) {
  const int peer = *operands.peer;
  require(peer >= 0 && peer < group.self.size, ncclInvalidArgument, "there is no rank {} of {}", peer,
          group.self.size);
  require(peer != group.self.rank, ncclInvalidUsage, "a rank can be its own peer only inside ncclGroupStart");
  check_buffer(call.kind == CollectiveKind::send ? operands.send : operands.receive,
               call.count * size_of(call.type));
}

void check_reduction(ncclRedOp_t op, ncclDataType_t type) {
  require(op == ncclSum && (type == ncclFloat32 || type == ncclBfloat16 || type == ncclFloat16),
          ncclInvalidArgument, "only sums of FP32, BF16 and FP16 are emulated");
}

void take_buffers(Communicator& communicator, int peer) {
  if (communicator.buffers.contains(peer)) return;
  const size_t bytes = gpu().settings.nccl_memory;
  require(bytes <= free_device_bytes(), ncclUnhandledCudaError, "Failed to CUDA calloc {} bytes", bytes);
  communicator.buffers[peer] = allocate(Space::device, bytes);
}

void start_collective(ncclComm_t handle, CollectiveKind kind, ncclDataType_t type, size_t count,
                      const Operands& operands, cudaStream_t stream) {
  Communicator& communicator = idle_communicator(handle);
  require(!communicator.finalized, ncclInvalidUsage, "the communicator has been finalized");
  require(size_of(type) > 0, ncclInvalidArgument, "type {} is not emulated", static_cast<int>(type));
  require_working_gpu();
  refuse_if_capturing(stream_of(stream));
  if (count == 0 && !operands.peer) return;  // an empty send still needs its receive
  const CollectiveCall call{communicator.group->id, kind, type, count};
  (operands.peer ? check_transfer : check_buffers)(*communicator.group, call, operands);
  take_buffers(communicator, operands.peer.value_or(-1));
  start_job(communicator, [=, &communicator] {
    communicator.last_collective = queue_collective(communicator.group, call, operands, stream);
    return true;
  });
}

struct PointToPoint {
  ncclComm_t communicator;
  CollectiveKind kind;
  ncclDataType_t type;
  size_t count;
  Operands operands;
  cudaStream_t stream;
};

std::optional<std::vector<PointToPoint>>& open_group() {
  thread_local std::optional<std::vector<PointToPoint>> calls;
  return calls;
}

void start_transfer(const PointToPoint& call) {
  if (open_group()) return open_group()->push_back(call);
  start_collective(call.communicator, call.kind, call.type, call.count, call.operands, call.stream);
}

void start_all_to_all(const std::vector<PointToPoint>& calls) {
  const auto check = [](bool holds) {
    require(holds, ncclInvalidUsage,
            "a group is emulated only as an all-to-all: a send and a receive for each rank in turn");
  };
  check(std::ssize(calls) == 2 * int64_t{Communicators::get(calls[0].communicator).group->self.size});
  const PointToPoint& first = calls[0];
  const Operands wholes{first.operands.send, calls[1].operands.receive};
  for (int i = 0; i < std::ssize(calls); ++i) {
    const PointToPoint& call = calls[i];
    const size_t offset = i / 2 * first.count * size_of(first.type);
    check(call.communicator == first.communicator && call.stream == first.stream && call.type == first.type &&
          call.count == first.count && call.operands.peer == i / 2);
    check(i % 2 == 0 ? call.operands.send == static_cast<const std::byte*>(wholes.send) + offset
                     : call.operands.receive == static_cast<std::byte*>(wholes.receive) + offset);
  }
  start_collective(first.communicator, CollectiveKind::all_to_all, first.type, first.count, wholes,
                   first.stream);
}

/// Frees the handle. The progress thread needs the mutex, so it is joined after the call.
template <class Body>
ncclResult_t close(std::string_view name, ncclComm_t handle, Body&& prepare) {
  std::jthread progress;
  return nccl_call(name, [&] {
    if (handle == nullptr) return;
    prepare();
    abort_collectives(*Communicators::get(handle).group);
    for (const auto& [peer, buffer] : Communicators::get(handle).buffers) release(Space::device, buffer);
    progress = std::move(Communicators::get(handle).progress);
    Communicators::destroy(handle);
  });
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return nccl_call(__func__, [&] {
    static int serial = 0;
    const GroupId id{world_rank(), ++serial};
    *uniqueId = {};
    std::memcpy(uniqueId->internal, &id, sizeof id);
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  return nccl_call(__func__, [&] {
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    require(config != nullptr && config->magic == fresh.magic && config->size == fresh.size,
            ncclInvalidArgument, "the config must start from NCCL_CONFIG_INITIALIZER");
    require(config->blocking == 0, ncclInvalidArgument, "only non-blocking communicators are emulated");
    require(rank >= 0 && rank < nranks, ncclInvalidArgument, "there is no rank {} of {}", rank, nranks);
    GroupId id{};
    std::memcpy(&id, commId.internal, sizeof id);
    require(id.serial > 0, ncclInvalidArgument, "the id did not come from ncclGetUniqueId");
    int initialized = 0;
    int threading = MPI_THREAD_SINGLE;
    MPI_Initialized(&initialized);
    if (initialized != 0) MPI_Query_thread(&threading);
    require(threading == MPI_THREAD_MULTIPLE, ncclSystemError, "the double needs MPI_THREAD_MULTIPLE");
    require_working_gpu();

    const auto group = std::make_shared<Group>(id, rank, nranks);
    *comm = Communicators::create({.group = group, .progress = std::jthread(make_progress, group)});
    start_job(Communicators::get(*comm), [group] { return group->connect(); });
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return nccl_call(__func__, [&] {
    Communicator& communicator = Communicators::get(comm);
    const bool first_poll = !std::exchange(communicator.job_polled, true);
    if (communicator.job && !first_poll && communicator.job()) communicator.job = nullptr;
    const ncclResult_t error = communicator.group->error;
    *asyncError = error == ncclSuccess && communicator.job ? ncclInProgress : error;
    if (*asyncError == ncclInProgress && !first_poll) yield_host();
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    check_reduction(op, datatype);
    start_collective(comm, CollectiveKind::all_reduce, datatype, count, {sendbuff, recvbuff}, stream);
  });
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    start_collective(comm, CollectiveKind::all_gather, datatype, sendcount, {sendbuff, recvbuff}, stream);
  });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    check_reduction(op, datatype);
    start_collective(comm, CollectiveKind::reduce_scatter, datatype, recvcount, {sendbuff, recvbuff}, stream);
  });
}

ncclResult_t ncclGroupStart() {
  return nccl_call(__func__, [&] {
    require(!open_group(), ncclInvalidUsage, "nested groups are not emulated");
    open_group().emplace();
  });
}

ncclResult_t ncclGroupEnd() {
  return nccl_call(__func__, [&] {
    require(open_group().has_value(), ncclInvalidUsage, "no group has been started");
    if (const auto calls = *std::exchange(open_group(), std::nullopt); !calls.empty())
      start_all_to_all(calls);
  });
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    start_transfer({comm, CollectiveKind::send, datatype, count, {.send = sendbuff, .peer = peer}, stream});
  });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return nccl_call(__func__, [&] {
    start_transfer(
        {comm, CollectiveKind::receive, datatype, count, {.receive = recvbuff, .peer = peer}, stream});
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl_call(__func__, [&] {
    Communicator& communicator = idle_communicator(comm);
    require(!std::exchange(communicator.finalized, true), ncclInvalidArgument, "it is finalized already");
    start_job(communicator,
              [last = communicator.last_collective] { return advance(last) == Progress::done; });
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return close(__func__, comm, [&] {
    const Mark last = idle_communicator(comm).last_collective;
    if (!reached(last)) synchronize(last);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return close(__func__, comm, [] {});
}

const char* ncclGetErrorString(ncclResult_t result) {
  constexpr std::array kTexts{"no error",
                              "unhandled cuda error",
                              "unhandled system error",
                              "internal error",
                              "invalid argument",
                              "invalid usage",
                              "remote process exited or there was a network error",
                              "NCCL operation in progress"};
  return static_cast<size_t>(result) < kTexts.size() ? kTexts[result] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  const std::scoped_lock lock(gpu().mutex);
  thread_local std::string text;
  text = last_nccl_error();
  return text.c_str();
}
