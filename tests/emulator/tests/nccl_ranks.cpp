// Runs on two ranks.

#include <utility>

#include "emulator/tests/nccl_fixture.h"

namespace lockstep::emulator {
namespace {

using Nccl = NcclTest;

TEST_F(Nccl, SumsInStreamOrder) {
  constexpr size_t kCount = 100'000;  // beyond MPI's eager limit
  float* values = upload_rank(kCount);
  enqueue(stream_, [=] { values[0] *= 10; });
  all_reduce(values, kCount, communicator_);
  ASSERT_EQ(finish(communicator_), ncclSuccess);
  EXPECT_EQ(values[0], 30);
  EXPECT_EQ(values[kCount - 1], 3);
  EXPECT_EQ(counts().collectives, 1);
}

TEST_F(Nccl, RoundsSumsToTheirType) {
  auto* brain = upload<__nv_bfloat16>({rank_ == 0 ? 256 : 3});
  auto* half = upload<__half>({rank_ == 0 ? 2048 : 3});
  all_reduce(brain, 1, communicator_, ncclBfloat16);
  all_reduce(half, 1, communicator_, ncclFloat16);
  ASSERT_EQ(finish(communicator_), ncclSuccess);
  EXPECT_EQ(static_cast<float>(*brain), 260);  // ties go to even
  EXPECT_EQ(static_cast<float>(*half), 2052);
}

TEST_F(Nccl, GathersInPlaceAndFinalizes) {
  float* values = upload_rank(4);
  EXPECT_EQ(ncclAllGather(values + 1, values, 2, ncclFloat32, communicator_, stream_), ncclInvalidArgument);
  const float* own = rank_ == 0 ? values : values + 2;
  ASSERT_EQ(ncclAllGather(own, values, 2, ncclFloat32, communicator_, stream_), ncclInProgress);
  settle(communicator_);
  ASSERT_EQ(ncclCommFinalize(communicator_), ncclInProgress);
  ASSERT_EQ(settle(communicator_), ncclSuccess);
  EXPECT_EQ(values_at(values, 4), (std::vector<float>{1, 1, 2, 2}));
  EXPECT_EQ(ncclCommDestroy(std::exchange(communicator_, nullptr)), ncclSuccess);
}

TEST_F(Nccl, NothingIsQueuedAndNoCallIsTakenWhileInProgress) {
  float* value = upload_rank();
  ASSERT_EQ(ncclAllReduce(value, value, 1, ncclFloat32, ncclSum, communicator_, stream_), ncclInProgress);
  EXPECT_EQ(ncclAllReduce(value, value, 1, ncclFloat32, ncclSum, communicator_, stream_),
            ncclInvalidArgument);
  EXPECT_TRUE(complained_of("still ncclInProgress"));
  ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(*value, rank_ + 1);
  ASSERT_EQ(settle(communicator_), ncclSuccess);
  ASSERT_EQ(finish(communicator_), ncclSuccess);
  EXPECT_EQ(*value, 3);
}

TEST_F(Nccl, TwoSwappedCollectivesAreAnErrorAndNotAHang) {
  all_reduce(upload_rank(8), rank_ == 0 ? 4 : 8, communicator_);
  float* second = upload_rank(8);
  ncclAllReduce(second, second, rank_ == 0 ? 8 : 4, ncclFloat32, ncclSum, communicator_, stream_);
  EXPECT_EQ(finish(communicator_), ncclInvalidUsage);
  EXPECT_TRUE(complained_of("mismatched collectives"));
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaErrorLaunchTimeout);
}

TEST_F(Nccl, SoAreEqualCollectivesSwappedBetweenCommunicators) {
  ncclComm_t second = nullptr;
  ASSERT_EQ(connect(second), ncclSuccess);
  ncclComm_t first_here = rank_ == 0 ? communicator_ : second;
  all_reduce(upload_rank(), 1, first_here);
  all_reduce(upload_rank(), 1, rank_ == 0 ? second : communicator_);
  EXPECT_EQ(finish(first_here), ncclInvalidUsage);
  ncclCommAbort(second);
}

TEST_F(Nccl, AQueryDoesNotBlockAndAPeerNeedNotWaitForItsOwnGpu) {
  float* value = upload_rank();
  if (rank_ == 0) {
    all_reduce(value, 1, communicator_);
    EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank_ == 0) {
    EXPECT_EQ(finish(communicator_), ncclSuccess);
    EXPECT_EQ(*value, 3);
  } else {
    all_reduce(value, 1, communicator_);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(Nccl, AfterANetworkErrorOnlyAnAbortFreesTheStream) {
  restart({.faults = {.nccl_error = 2}});
  all_reduce(upload_rank(), 1, communicator_);
  all_reduce(upload_rank(), 1, communicator_);
  EXPECT_EQ(finish(communicator_), ncclRemoteError);
  EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  ncclCommAbort(std::exchange(communicator_, nullptr));
  EXPECT_EQ(cudaStreamQuery(stream_), cudaSuccess);
}

TEST_F(Nccl, AHangReportsNothing) {
  restart({.faults = {.nccl_hang = rank_}});
  all_reduce(upload_rank(), 1, communicator_);
  expect_hang();
}

TEST_F(Nccl, ASendEndsOnlyOnceItsReceiveIsPosted) {
  float* value = upload_rank();
  if (rank_ == 0) send(value, 1, 1, communicator_);
  for (int poll = 0; poll < 20; ++poll) {
    EXPECT_EQ(cudaStreamQuery(stream_), rank_ == 0 ? cudaErrorNotReady : cudaSuccess);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  if (rank_ == 1) receive(value, 1, 0, communicator_);
  ASSERT_EQ(finish(communicator_), ncclSuccess);
  EXPECT_EQ(*value, 1);
}

TEST_F(Nccl, TwoRanksThatBothSendFirstHang) {
  send(upload_rank(), 1, 1 - rank_, communicator_);
  receive(upload_rank(), 1, 1 - rank_, communicator_);
  expect_hang();
}

TEST_F(Nccl, SoDoesASendThatIsSwappedWithACollective) {
  if (rank_ == 0) send(upload_rank(), 1, 1, communicator_);
  all_reduce(upload_rank(), 1, communicator_);
  if (rank_ == 1) receive(upload_rank(), 1, 0, communicator_);
  expect_hang();
}

TEST_F(Nccl, AReceiveHasItsSendsCount) {
  rank_ == 0 ? send(upload_rank(4), 4, 1, communicator_) : receive(upload_rank(8), 8, 0, communicator_);
  EXPECT_EQ(finish(communicator_), ncclInvalidUsage);
  EXPECT_TRUE(complained_of("a receive of 8 elements"));
}

TEST_F(Nccl, AReceiveHasItsSendsType) {
  rank_ == 0 ? send(upload_rank(), 1, 1, communicator_)
             : receive(upload_rank(), 1, 0, communicator_, ncclInt32);
  EXPECT_EQ(finish(communicator_), ncclInvalidUsage);
  EXPECT_TRUE(complained_of("mismatched collectives"));
}

TEST_F(Nccl, ATransferNeedsAnotherMemberAndDeviceMemory) {
  float* value = upload_rank();
  float on_host = 0;
  EXPECT_EQ(ncclSend(value, 1, ncclFloat32, 2, communicator_, stream_), ncclInvalidArgument);
  EXPECT_EQ(ncclRecv(value, 1, ncclFloat32, -1, communicator_, stream_), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(value, 1, ncclFloat32, rank_, communicator_, stream_), ncclInvalidUsage);
  EXPECT_EQ(ncclSend(&on_host, 1, ncclFloat32, 1 - rank_, communicator_, stream_), ncclInvalidArgument);
  EXPECT_EQ(ncclRecv(value, 2, ncclFloat32, 1 - rank_, communicator_, stream_), ncclInvalidArgument);
  EXPECT_EQ(counts().collectives, 0);
}

TEST_F(Nccl, RanksCannotShareAGpu) {
  cudaSetDevice(0);
  ncclComm_t shared = nullptr;
  EXPECT_EQ(connect(shared), ncclInvalidUsage);
  EXPECT_TRUE(std::string(ncclGetLastError(shared)).starts_with("Duplicate GPU"));
  ncclCommAbort(shared);
}

}  // namespace
}  // namespace lockstep::emulator

int main(int argc, char** argv) {
  int threading = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &threading);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
