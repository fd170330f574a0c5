#include <algorithm>

#include <lockstep/distributed/mpi.h>
#include <lockstep/distributed/mpi_communicator.h>

namespace lockstep {
namespace {

/// An all-reduce in pieces, which keeps MPI's own scratch memory small and its counts within an int.
class AllReduce {
 public:
  AllReduce(MPI_Comm comm, const Collective& collective, const void* send, void* receive,
            std::span<std::byte> workspace)
      : comm_(comm),
        collective_(collective),
        send_(send),
        receive_(receive),
        sums_(collective.dtype == DType::f32 ? static_cast<float*>(receive)
                                             : reinterpret_cast<float*>(workspace.data())) {}

  bool operator()() {
    constexpr int64_t kPiece = int64_t{1} << 20;
    const int64_t count = collective_.count;
    if (started_ == 0 && send_ != sums_) convert(send_, collective_.dtype, sums_, DType::f32, count);
    while (mpi::finished(request_)) {
      if (started_ == count) {
        if (receive_ != sums_) convert(sums_, DType::f32, receive_, collective_.dtype, count);
        return true;
      }
      const int64_t piece = std::min(kPiece, count - started_);
      mpi::check(MPI_Iallreduce(MPI_IN_PLACE, sums_ + started_, static_cast<int>(piece), MPI_FLOAT, MPI_SUM,
                                comm_, &request_),
                 "MPI_Iallreduce");
      started_ += piece;
    }
    return false;
  }

 private:
  MPI_Comm comm_;
  Collective collective_;
  const void* send_;
  void* receive_;
  float* sums_;
  int64_t started_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

class AllGather {
 public:
  AllGather(MPI_Comm comm, const Collective& collective, const void* send, void* receive)
      : comm_(comm),
        bytes_(narrow<int>(collective.count * size_of(collective.dtype))),
        send_(send),
        receive_(receive) {}

  bool operator()() {
    if (!std::exchange(started_, true)) {
      mpi::check(MPI_Iallgather(send_, bytes_, MPI_BYTE, receive_, bytes_, MPI_BYTE, comm_, &request_),
                 "MPI_Iallgather");
    }
    return mpi::finished(request_);
  }

 private:
  MPI_Comm comm_;
  int bytes_;
  const void* send_;
  void* receive_;
  bool started_ = false;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(const Mesh& mesh, cpu::CpuDevice& device)
      : mesh_(mesh), device_(device), data_(split(mesh.data)), tensor_(split(mesh.tensor)) {}

  void start(const Collective& collective, const void* send, void* receive,
             std::span<std::byte> workspace) override {
    MPI_Comm comm = collective.group == mesh_.data.group ? data_ : tensor_;
    if (collective.kind == Collective::Kind::all_reduce) {
      device_.enqueue_transfer(AllReduce(comm, collective, send, receive, workspace));
    } else {
      device_.enqueue_transfer(AllGather(comm, collective, send, receive));
    }
  }

 private:
  // MPI_Finalize frees these: freeing is a collective, which a failing rank cannot join.
  static MPI_Comm split(const Axis& axis) {
    MPI_Comm comm = MPI_COMM_NULL;
    mpi::check(MPI_Comm_split(MPI_COMM_WORLD, axis.group.first, axis.index, &comm), "MPI_Comm_split");
    return comm;
  }

  Mesh mesh_;
  cpu::CpuDevice& device_;
  MPI_Comm data_;
  MPI_Comm tensor_;
};

}  // namespace

std::unique_ptr<Communicator> make_mpi_communicator(const Mesh& mesh, cpu::CpuDevice& device) {
  return std::make_unique<MpiCommunicator>(mesh, device);
}

}  // namespace lockstep
