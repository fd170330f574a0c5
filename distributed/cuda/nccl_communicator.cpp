#include <cstdlib>
#include <exception>

#include <nccl.h>

#include <lockstep/core/poll.h>
#include <lockstep/distributed/cuda/nccl_communicator.h>

namespace lockstep {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  expect(is_floating(dtype), "collectives carry floating-point numbers");
  if (dtype == DType::bf16) return ncclBfloat16;
  return dtype == DType::f16 ? ncclFloat16 : ncclFloat32;
}

/// One group's NCCL communicator. It is non-blocking, which is what makes it safe to abort.
class NcclGroup {
 public:
  NcclGroup(const World& world, const Axis& axis) {
    if (axis.size() == 1) return;
    ncclUniqueId id{};
    if (axis.index == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    id = world.all_gather_values(id)[axis.group.first];
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    complete(ncclCommInitRankConfig(&comm_, axis.size(), id, axis.index, &config), "ncclCommInitRankConfig");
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
    if (collective.kind == Collective::Kind::all_reduce) {
      complete(ncclAllReduce(send, receive, count, type, ncclSum, comm_, stream), "ncclAllReduce");
    } else {
      complete(ncclAllGather(send, receive, count, type, comm_, stream), "ncclAllGather");
    }
  }

  void abort() {
    if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
  }

  void check_in_flight() const {
    if (comm_ != nullptr) complete(ncclInProgress, "a collective");
  }

 private:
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
    fail(result == ncclUnhandledCudaError ? Category::device : Category::distributed,
         "{} failed in NCCL: {}\n{}", call, ncclGetErrorString(result),
         detail.empty() ? "NCCL_DEBUG=WARN shows more." : detail);
  }

  ncclComm_t comm_ = nullptr;
};

// Two communicators cannot deadlock here: they share one stream, and the verifier has checked its order.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const World& world, const Mesh& mesh, cudaStream_t stream)
      : mesh_(mesh), stream_(stream), tensor_(world, mesh.tensor), data_(world, mesh.data) {}

  void start(const Collective& collective, const void* send, void* receive,
             std::span<std::byte> /*workspace*/) override {
    (collective.group == mesh_.data.group ? data_ : tensor_).start(collective, send, receive, stream_);
  }

  void check() override {
    tensor_.check_in_flight();
    data_.check_in_flight();
  }

  void abort() override {
    data_.abort();
    tensor_.abort();
  }

 private:
  Mesh mesh_;
  cudaStream_t stream_;
  NcclGroup tensor_;
  NcclGroup data_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(const World& world, const Mesh& mesh,
                                                     cuda::CudaDevice& device) {
  // Sums made in the NVLink switch can round differently from call to call. Users may turn them back on.
  setenv("NCCL_NVLS_ENABLE", "0", /*replace=*/0);
  return std::make_unique<NcclCommunicator>(world, mesh, device.native(Stream::communication));
}

}  // namespace lockstep
