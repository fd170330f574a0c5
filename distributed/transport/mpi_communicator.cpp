#include <algorithm>
#include <array>
#include <map>

#include <lockstep/distributed/transport/mpi.h>
#include <lockstep/distributed/transport/mpi_communicator.h>
#include <lockstep/distributed/transport/shared_sum.h>

namespace lockstep {
namespace {

// Sums go in pieces through one small buffer. MPI's own would be as large as the tensor, and outside the
// plan.
constexpr int64_t kScratchElements = int64_t{1} << 20;

/// One collective, which the device advances until it has ended. MPI has no 16-bit floating-point type, so
/// those travel as integers or are summed as FP32.
class MpiExchange {
 public:
  MpiExchange(MPI_Comm comm, int index, const Collective& what, const void* send, void* receive,
              float* scratch)
      : comm_(comm),
        index_(index),
        what_(what),
        send_(static_cast<const std::byte*>(send)),
        receive_(static_cast<std::byte*>(receive)),
        scratch_(scratch) {}

  bool operator()() {
    while (mpi::finished(request_)) {
      if (count_ > 0) finish_piece();
      first_ += count_;
      if (first_ == what_.count) return true;
      start_piece();
    }
    return false;
  }

 private:
  size_t bytes(int64_t elements) const { return static_cast<size_t>(elements) * size_of(what_.dtype); }
  bool is_in_place() const { return send_ == receive_; }
  bool is_fp32() const { return what_.dtype == DType::f32; }
  MPI_Datatype element() const {
    switch (what_.dtype) {
      case DType::f32:
        return MPI_FLOAT;
      case DType::bf16:
      case DType::f16:
        return MPI_UINT16_T;
      case DType::i32:
        return MPI_INT32_T;
      case DType::e4m3:
      case DType::e5m2:
        break;
    }
    refuse_dtype("a collective", what_.dtype);
  }

  // Returns the piece's size.
  int take(int64_t most) { return static_cast<int>(count_ = std::min(most, what_.count - first_)); }

  void start_piece() {
    switch (what_.kind) {
      case Collective::Kind::all_reduce:
        return start_all_reduce();
      case Collective::Kind::all_gather:
        return start_all_gather();
      case Collective::Kind::reduce_scatter:
        return start_reduce_scatter();
      case Collective::Kind::all_to_all:
        return start_all_to_all();
      case Collective::Kind::transfer:
        return start_transfer();
    }
  }

  void finish_piece() {
    if (what_.kind == Collective::Kind::reduce_scatter) add_up_parts();
    if (what_.kind == Collective::Kind::all_reduce && !is_fp32())
      convert(scratch_, DType::f32, receive_ + bytes(first_), what_.dtype, count_);
  }

  void start_all_reduce() {
    const int count = take(kScratchElements);
    void* sums = is_fp32() ? static_cast<void*>(receive_ + bytes(first_)) : scratch_;
    if (sums != send_ + bytes(first_)) convert(send_ + bytes(first_), what_.dtype, sums, DType::f32, count);
    mpi::check(MPI_Iallreduce(MPI_IN_PLACE, sums, count, MPI_FLOAT, MPI_SUM, comm_, &request_),
               "MPI_Iallreduce");
  }

  int take_all() {
    if (what_.count > INT32_MAX)
      fail(Category::config, "{} elements are too many for MPI's {}", what_.count, name_of(what_.kind));
    return take(INT32_MAX);
  }

  void start_all_to_all() {
    const int count = take_all();
    mpi::check(MPI_Ialltoall(send_, count, element(), receive_, count, element(), comm_, &request_),
               "MPI_Ialltoall");
  }

  void start_all_gather() {
    const int count = take_all();
    mpi::check(MPI_Iallgather(is_in_place() ? MPI_IN_PLACE : send_, count, element(), receive_, count,
                              element(), comm_, &request_),
               "MPI_Iallgather");
  }

  // Each rank gets a piece of its part from every other, and adds them itself. Open MPI's non-blocking
  // reduce-scatter would sum everything on one rank.
  void start_reduce_scatter() {
    const int ranks = what_.group.size;
    const int count = take(kScratchElements / ranks);
    // The type of a piece spans a whole part, so that consecutive ones are the same piece of each.
    MPI_Datatype piece = MPI_DATATYPE_NULL;
    MPI_Datatype spaced = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(count, element(), &piece);
    MPI_Type_create_resized(piece, 0, narrow<MPI_Aint>(what_.bytes()), &spaced);
    MPI_Type_commit(&spaced);
    mpi::check(MPI_Ialltoall(send_ + bytes(first_), 1, spaced, scratch_, count, element(), comm_, &request_),
               "MPI_Ialltoall");
    MPI_Type_free(&spaced);
    MPI_Type_free(&piece);
  }

  void add_up_parts() {
    constexpr int64_t kTile = 1024;
    std::array<float, kTile> sums{};
    std::array<float, kTile> terms{};
    const auto* pieces = reinterpret_cast<const std::byte*>(scratch_);
    std::byte* result = receive_ + bytes((is_in_place() ? index_ * what_.count : 0) + first_);
    for (int64_t done = 0; done < count_; done += kTile) {
      const int64_t size = std::min(kTile, count_ - done);
      convert(pieces + bytes(done), what_.dtype, sums.data(), DType::f32, size);
      for (int rank = 1; rank < what_.group.size; ++rank) {
        convert(pieces + bytes(rank * count_ + done), what_.dtype, terms.data(), DType::f32, size);
        std::ranges::transform(sums, terms, sums.begin(), std::plus<>());
      }
      convert(sums.data(), DType::f32, result + bytes(done), what_.dtype, size);
    }
  }

  void start_transfer() {
    const int count = take(INT32_MAX);
    if (index_ == what_.from) {
      mpi::check(MPI_Isend(send_ + bytes(first_), count, element(), what_.to, 0, comm_, &request_),
                 "MPI_Isend");
    } else {
      mpi::check(MPI_Irecv(receive_ + bytes(first_), count, element(), what_.from, 0, comm_, &request_),
                 "MPI_Irecv");
    }
  }

  MPI_Comm comm_;
  int index_;
  Collective what_;
  const std::byte* send_;
  std::byte* receive_;
  float* scratch_;
  int64_t first_ = 0;  // the piece that is on its way
  int64_t count_ = 0;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(int rank, cpu::CpuDevice& device)
      : rank_(rank), device_(device), scratch_(kScratchElements) {}

  // MPI_Finalize frees these: freeing is a collective, which a failing rank cannot join.
  void connect(const Group& group, bool takes_part) override {
    mpi::check(MPI_Comm_split(MPI_COMM_WORLD, takes_part ? group.member(rank_, 0) : MPI_UNDEFINED, rank_,
                              &comms_[group]),
               "MPI_Comm_split");
    if (takes_part) shared_sums_[group] = SharedSum::among(comms_[group]);
  }

  void start(const Collective& collective, const void* send, void* receive) override {
    const Group& group = collective.group;
    if (SharedSum* shared = shared_sums_.at(group).get();
        shared && collective.kind == Collective::Kind::all_reduce) {
      return device_.enqueue_transfer([=] {
        return shared->advance(collective, static_cast<const std::byte*>(send),
                               static_cast<std::byte*>(receive));
      });
    }
    device_.enqueue_transfer(
        MpiExchange(comms_.at(group), group.index_of(rank_), collective, send, receive, scratch_.data()));
  }

 private:
  int rank_;
  cpu::CpuDevice& device_;
  std::vector<float> scratch_;  // the stream runs one collective at a time
  std::map<Group, MPI_Comm> comms_;
  std::map<Group, std::unique_ptr<SharedSum>> shared_sums_;
};

}  // namespace

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string_view whole = text.data();
  return std::string(whole.substr(0, whole.find_first_of(",\n")));
}

std::unique_ptr<Communicator> make_mpi_communicator(const World& world, cpu::CpuDevice& device) {
  return std::make_unique<MpiCommunicator>(world.rank(), device);
}

}  // namespace lockstep
