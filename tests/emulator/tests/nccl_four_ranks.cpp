// Runs on four ranks, so that some can stay out of a transfer or a communicator.

#include <array>

#include "emulator/tests/nccl_fixture.h"

namespace lockstep::emulator {
namespace {

using NcclOnFour = NcclTest;

TEST_F(NcclOnFour, ScattersSumsInPlaceOrApart) {
  std::vector<float> terms(8);
  std::iota(terms.begin(), terms.end(), 100 * rank_);
  float* whole = upload(terms);
  float* own = whole + ptrdiff_t{2} * rank_;
  const auto sum = static_cast<float>(600 + 8 * rank_);
  for (float* share : {allocate(2).data(), own}) {
    ASSERT_EQ(ncclReduceScatter(whole, share, 2, ncclFloat32, ncclSum, communicator_, stream_),
              ncclInProgress);
    settle(communicator_);
    ASSERT_EQ(finish(communicator_), ncclSuccess);
    EXPECT_EQ(values_at(share, 2), (std::vector{sum, sum + 4}));
  }
  std::copy_n(own, 2, terms.begin() + (own - whole));
  EXPECT_EQ(values_at(whole, 8), terms);
}

TEST_F(NcclOnFour, OnlyARanksOwnShareIsInPlace) {
  float* whole = upload_rank(10) + 1;
  for (int offset = -1; offset < 8; ++offset) {
    if (offset == 2 * rank_) continue;
    EXPECT_EQ(ncclReduceScatter(whole, whole + offset, 2, ncclFloat32, ncclSum, communicator_, stream_),
              ncclInvalidArgument);
    EXPECT_EQ(ncclAllGather(whole + offset, whole, 2, ncclFloat32, communicator_, stream_),
              ncclInvalidArgument);
    EXPECT_TRUE(complained_of("overlap"));
  }
  EXPECT_EQ(ncclReduceScatter(whole, upload_rank(3), 3, ncclFloat32, ncclSum, communicator_, stream_),
            ncclInvalidArgument);
  EXPECT_TRUE(complained_of("not within device memory"));
}

TEST_F(NcclOnFour, TransfersMatchInOrderWhileOthersWaitInACollective) {
  constexpr size_t kCount = 100'000;  // beyond MPI's eager limit
  const std::array buffers{upload_rank(kCount), upload_rank(kCount)};
  enqueue(stream_, [=] { buffers[1][kCount - 1] *= 10; });
  for (float* buffer : buffers) {
    if (rank_ == 3) send(buffer, kCount, 1, communicator_);
    if (rank_ == 1) receive(buffer, kCount, 3, communicator_);
  }
  all_reduce(buffers[0], 1, communicator_);
  ASSERT_EQ(finish(communicator_), ncclSuccess);
  const float held = rank_ == 1 ? 4 : static_cast<float>(rank_ + 1);
  EXPECT_EQ(buffers[0][0], 1 + 4 + 3 + 4);
  EXPECT_EQ(buffers[0][kCount - 1], held);
  EXPECT_EQ(buffers[1][kCount - 1], 10 * held);
}

TEST_F(NcclOnFour, AChainOfTransfersRunsThoughOnlyItsLastRankWaits) {
  float* value = upload_rank();
  if (rank_ > 0) receive(value, 1, rank_ - 1, communicator_);
  enqueue(stream_, [=] { *value *= 2; });
  if (rank_ < 3) send(value, 1, rank_ + 1, communicator_);
  if (rank_ == 3) {
    EXPECT_EQ(finish(communicator_), ncclSuccess);
    EXPECT_EQ(*value, 16);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(NcclOnFour, ARingInWhichAllSendFirstHangs) {
  send(upload_rank(), 1, (rank_ + 1) % 4, communicator_);
  receive(upload_rank(), 1, (rank_ + 3) % 4, communicator_);
  expect_hang();
}

TEST_F(NcclOnFour, ARankBelongsToSeveralCommunicatorsOfSomeRanks) {
  const std::vector<std::vector<int>> groups{{0, 3}, {2, 0}, {1, 2}, {3, 1, 0}, {0, 1}, {0, 2, 3}};
  std::vector<ncclComm_t> communicators(groups.size());
  for (size_t i = 0; i < groups.size(); ++i) ASSERT_EQ(connect(communicators[i], groups[i]), ncclSuccess);

  // Each group adds up its ranks, and its first member sends its own to the second.
  std::vector<float*> values;
  for (size_t i = 0; i < groups.size(); ++i) {
    float* pair = values.emplace_back(upload_rank(2));
    if (communicators[i] != nullptr) all_reduce(pair, 1, communicators[i]);
    if (rank_ == groups[i][0]) send(pair + 1, 1, 1, communicators[i]);
    if (rank_ == groups[i][1]) receive(pair + 1, 1, 0, communicators[i]);
  }
  ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  for (size_t i = 0; i < groups.size(); ++i) {
    if (communicators[i] == nullptr) continue;
    EXPECT_EQ(values[i][0], std::reduce(groups[i].begin(), groups[i].end(), std::ssize(groups[i])));
    EXPECT_EQ(values[i][1], 1 + (rank_ == groups[i][1] ? groups[i][0] : rank_));
    EXPECT_EQ(ncclCommDestroy(communicators[i]), ncclSuccess);
  }
}

}  // namespace
}  // namespace lockstep::emulator
