#include <exception>
#include <map>

#include <nccl.h>

#include <lockstep/core/base/clock.h>
#include <lockstep/distributed/transport/nccl_communicator.h>

namespace lockstep {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return ncclFloat32;
    case DType::bf16:
      return ncclBfloat16;
    case DType::f16:
      return ncclFloat16;
    case DType::i32:
      return ncclInt32;
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("a collective", dtype);
}

/// NCCL has one code for all of CUDA's errors, so only its last message can tell a lack of memory.
bool tells_of_no_memory(std::string_view message) {
  return message.find("out of memory") != std::string_view::npos ||
         (message.find("Failed to CUDA") != std::string_view::npos &&
          message.find("alloc") != std::string_view::npos);
}

/// One group's NCCL communicator. It is non-blocking, which is what makes it safe to abort.
class NcclGroup {
 public:
  NcclGroup(const World& world, const Group& group, bool takes_part) : index_(group.index_of(world.rank())) {
    ncclUniqueId id{};
    if (takes_part && index_ == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    const std::vector<ncclUniqueId> ids = world.all_gather_values(id);
    if (!takes_part) return;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(ncclCommInitRankConfig(&comm_, group.size, ids[group.member(world.rank(), 0)], index_, &config),
             "ncclCommInitRankConfig");
  }

  ~NcclGroup() {
    try {
      // Finalising waits for the peers, which an error may have taken away.
      if (comm_ != nullptr && std::uncaught_exceptions() == 0) {
        complete(ncclCommFinalize(comm_), "ncclCommFinalize");
        ncclCommDestroy(std::exchange(comm_, nullptr));
      }
      abort();
    } catch (const std::exception&) {
      abort();
    }
  }

  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;

  void start(const Collective& collective, const void* send, void* receive, cudaStream_t stream) {
    const auto count = static_cast<size_t>(collective.count);
    const ncclDataType_t type = nccl_type(collective.dtype);
    void* const own_part =
        send == receive ? static_cast<std::byte*>(receive) + index_ * collective.bytes() : nullptr;
    switch (collective.kind) {
      case Collective::Kind::all_reduce:
        return complete(ncclAllReduce(send, receive, count, type, ncclSum, comm_, stream), "ncclAllReduce");
      case Collective::Kind::all_gather:
        return complete(
            ncclAllGather(own_part != nullptr ? own_part : send, receive, count, type, comm_, stream),
            "ncclAllGather");
      case Collective::Kind::reduce_scatter:
        return complete(ncclReduceScatter(send, own_part != nullptr ? own_part : receive, count, type,
                                          ncclSum, comm_, stream),
                        "ncclReduceScatter");
      case Collective::Kind::all_to_all:
        return exchange_with_each(collective, send, receive, stream);
      case Collective::Kind::transfer:
        if (index_ == collective.from)
          return complete(ncclSend(send, count, type, collective.to, comm_, stream), "ncclSend");
        return complete(ncclRecv(receive, count, type, collective.from, comm_, stream), "ncclRecv");
    }
  }

  void abort() {
    if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
  }

  void check_in_flight() const {
    if (comm_ != nullptr) complete(ncclInProgress, "a collective");
  }

 private:
  // ncclAlltoAll does the same, but only from NCCL 2.28 on.
  void exchange_with_each(const Collective& collective, const void* send, void* receive,
                          cudaStream_t stream) {
    const auto count = static_cast<size_t>(collective.count);
    const ncclDataType_t type = nccl_type(collective.dtype);
    check(ncclGroupStart(), "ncclGroupStart");
    // The group's end reports an error of any call within it.
    for (int peer = 0; peer < collective.group.size; ++peer) {
      const size_t offset = peer * collective.bytes();
      ncclSend(static_cast<const std::byte*>(send) + offset, count, type, peer, comm_, stream);
      ncclRecv(static_cast<std::byte*>(receive) + offset, count, type, peer, comm_, stream);
    }
    complete(ncclGroupEnd(), "ncclGroupEnd");
  }

  // While a call is in progress nothing is on the stream yet, so no event may be recorded after it.
  ncclResult_t settle(ncclResult_t result) const {
    poll_until([&] {
      if (result != ncclInProgress) return true;
      if (const ncclResult_t query = ncclCommGetAsyncError(comm_, &result); query != ncclSuccess)
        result = query;
      return result != ncclInProgress;
    });
    return result;
  }

  void complete(ncclResult_t result, const char* call) const { check(settle(result), call); }

  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess) return;
    const std::string_view detail = ncclGetLastError(comm_);
    if (result == ncclUnhandledCudaError && tells_of_no_memory(detail)) {
      fail(Category::memory,
           "NCCL has no room for its buffers: {}\nStop other programs on the GPU, or raise cuda.reserve.",
           detail);
    }
    fail(result == ncclUnhandledCudaError ? Category::device : Category::distributed,
         "{} failed in NCCL: {}\n{}", call, ncclGetErrorString(result),
         detail.empty() ? "NCCL_DEBUG=WARN shows more." : detail);
  }

  int index_;
  ncclComm_t comm_ = nullptr;
};

// The groups' communicators cannot deadlock: they share one stream, and the verifier has checked its order.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const World& world, cudaStream_t stream) : world_(world), stream_(stream) {}

  // Finalising waits for the peers, so all ranks go in the same order.
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() > 0) abort();
    while (!groups_.empty()) groups_.erase(groups_.begin());
  }

  void connect(const Group& group, bool takes_part) override {
    groups_.try_emplace(group, world_, group, takes_part);
  }

  void start(const Collective& collective, const void* send, void* receive) override {
    groups_.at(collective.group).start(collective, send, receive, stream_);
  }

  void check() override {
    for (const auto& [group, nccl] : groups_) nccl.check_in_flight();
  }

  // Alone, each abort would wait for the stream, and so for another group's kernel that is stuck.
  void abort() override {
    ncclGroupStart();
    for (auto& [group, nccl] : groups_) nccl.abort();
    ncclGroupEnd();
  }

 private:
  const World& world_;
  cudaStream_t stream_;
  std::map<Group, NcclGroup> groups_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const World& world, cuda::CudaDevice& device) {
  return std::make_unique<NcclCommunicator>(world, device.native(Stream::communication));
}

}  // namespace lockstep
