#include <algorithm>
#include <array>
#include <chrono>

#include <lockstep/distributed/transport/mpi.h>
#include <lockstep/distributed/transport/shared_sum.h>

namespace lockstep {

std::unique_ptr<SharedSum> SharedSum::among(MPI_Comm ranks) {
  int size = 0;
  int rank = 0;
  int on_host = 0;
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_size(ranks, &size);
  if (size != 2) return nullptr;
  MPI_Comm_rank(ranks, &rank);
  mpi::check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host),
             "MPI_Comm_split_type");
  MPI_Comm_size(host, &on_host);
  MPI_Comm_free(&host);
  if (on_host < size) return nullptr;

  // MPI_Finalize frees the window, as it does the communicators.
  void* start = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  bool all_have_it = MPI_Win_allocate_shared(sizeof(Board) + alignof(Board), 1, MPI_INFO_NULL, ranks,
                                             static_cast<void*>(&start), &window) == MPI_SUCCESS;
  mpi::check(MPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_C_BOOL, MPI_LAND, ranks), "MPI_Allreduce");
  if (!all_have_it) return nullptr;

  const auto board_of = [&](int member) {
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window, member, &bytes, &unit, static_cast<void*>(&start));
    auto room = static_cast<size_t>(bytes);
    return static_cast<Board*>(std::align(alignof(Board), sizeof(Board), start, room));
  };
  auto sum = std::make_unique<SharedSum>();
  sum->own_ = new (board_of(rank)) Board();
  sum->other_ = board_of(1 - rank);
  mpi::check(MPI_Barrier(ranks), "MPI_Barrier");
  return sum;
}

bool SharedSum::advance(const Collective& sum, const std::byte* send, std::byte* receive) {
  constexpr int64_t kTile = 1024;
  const size_t element = size_of(sum.dtype);
  std::chrono::steady_clock::time_point stay_until;
  for (; first_ < sum.count; first_ += kPiece, ++summed_) {
    const int64_t count = std::min(kPiece, sum.count - first_);
    const size_t place = summed_ % 2;
    if (own_->posted == summed_) {
      convert(send + first_ * element, sum.dtype, own_->pieces[place], DType::f32, count);
      own_->posted = summed_ + 1;
    }
    while (other_->posted <= summed_) {
      if (std::chrono::steady_clock::now() > stay_until) return false;
    }

    for (int64_t done = 0; done < count; done += kTile) {
      const int64_t size = std::min(kTile, count - done);
      std::array<float, kTile> sums;
      const float* own = own_->pieces[place] + done;
      std::transform(own, own + size, other_->pieces[place] + done, sums.begin(), std::plus<>());
      convert(sums.data(), DType::f32, receive + (first_ + done) * element, sum.dtype, size);
    }
    // The next piece is probably on its way, and a caller that has waited long sleeps between its calls.
    stay_until = std::chrono::steady_clock::now() + std::chrono::microseconds(50);
  }
  first_ = 0;
  return true;
}

}  // namespace lockstep
