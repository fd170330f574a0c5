#include <algorithm>
#include <array>

#include <lockstep/distributed/mpi.h>
#include <lockstep/distributed/shared_sum.h>

namespace lockstep {

std::unique_ptr<SharedSum> SharedSum::among(MPI_Comm ranks) {
  constexpr int kMostRanks = 4;
  int size = 0;
  int rank = 0;
  int on_host = 0;
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_size(ranks, &size);
  MPI_Comm_rank(ranks, &rank);
  mpi::check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host),
             "MPI_Comm_split_type");
  MPI_Comm_size(host, &on_host);
  MPI_Comm_free(&host);
  if (on_host < size || size > kMostRanks) return nullptr;

  // MPI_Finalize frees the window, as it does the communicators.
  void* start = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  bool all_have_it = MPI_Win_allocate_shared(sizeof(Board) + alignof(Board), 1, MPI_INFO_NULL, ranks,
                                             static_cast<void*>(&start), &window) == MPI_SUCCESS;
  mpi::check(MPI_Allreduce(MPI_IN_PLACE, &all_have_it, 1, MPI_C_BOOL, MPI_LAND, ranks), "MPI_Allreduce");
  if (!all_have_it) return nullptr;

  auto sum = std::make_unique<SharedSum>();
  for (int member = 0; member < size; ++member) {
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window, member, &bytes, &unit, static_cast<void*>(&start));
    auto room = static_cast<size_t>(bytes);
    sum->boards_.push_back(static_cast<Board*>(std::align(alignof(Board), sizeof(Board), start, room)));
  }
  sum->own_ = new (sum->boards_[rank]) Board();
  mpi::check(MPI_Barrier(ranks), "MPI_Barrier");
  return sum;
}

bool SharedSum::advance(const Collective& sum, const std::byte* send, std::byte* receive) {
  constexpr int64_t kTile = 1024;
  const size_t element = size_of(sum.dtype);
  for (; first_ < sum.count; first_ += kPiece, ++summed_) {
    const int64_t count = std::min(kPiece, sum.count - first_);
    const size_t place = summed_ % 2;
    if (own_->posted == summed_) {
      convert(send + first_ * element, sum.dtype, own_->pieces[place], DType::f32, count);
      own_->posted = summed_ + 1;
    }
    if (std::ranges::any_of(boards_, [&](const Board* board) { return board->posted <= summed_; }))
      return false;

    for (int64_t done = 0; done < count; done += kTile) {
      const int64_t size = std::min(kTile, count - done);
      std::array<float, kTile> sums;
      std::copy_n(boards_[0]->pieces[place] + done, size, sums.begin());
      for (size_t member = 1; member < boards_.size(); ++member)
        std::transform(sums.begin(), sums.begin() + size, boards_[member]->pieces[place] + done, sums.begin(),
                       std::plus<>());
      convert(sums.data(), DType::f32, receive + (first_ + done) * element, sum.dtype, size);
    }
  }
  first_ = 0;
  return true;
}

}  // namespace lockstep
