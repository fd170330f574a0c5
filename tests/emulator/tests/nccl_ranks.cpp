// Runs on two ranks.

#include <utility>

#include <mpi.h>
#include <nccl.h>

#include "emulator/tests/fixture.h"

namespace lockstep::emulator {
namespace {

class Nccl : public EmulatorTest {
 protected:
  Nccl() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    cudaSetDevice(rank_);
    EXPECT_EQ(connect(communicator_), ncclSuccess);
  }

  ~Nccl() override {
    MPI_Barrier(MPI_COMM_WORLD);
    ncclCommAbort(communicator_);
    MPI_Barrier(MPI_COMM_WORLD);
  }

  ncclResult_t connect(ncclComm_t& communicator) const {
    ncclUniqueId id{};
    if (rank_ == 0) ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT_EQ(ncclCommInitRankConfig(&communicator, 2, id, rank_, &config), ncclInProgress);
    return settle(communicator);
  }

  static ncclResult_t settle(ncclComm_t communicator) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ncclCommGetAsyncError(communicator, &state);
    return state;
  }

  void all_reduce(void* values, size_t count, ncclComm_t communicator, ncclDataType_t type = ncclFloat32) {
    EXPECT_EQ(ncclAllReduce(values, values, count, type, ncclSum, communicator, stream_), ncclInProgress);
    settle(communicator);
  }

  /// Waits as NCCL's guide says to.
  ncclResult_t finish(ncclComm_t communicator) {
    while (cudaStreamQuery(stream_) == cudaErrorNotReady && settle(communicator) == ncclSuccess) {
    }
    return settle(communicator);
  }

  float* upload_rank(size_t count = 1) { return upload(std::vector(count, static_cast<float>(rank_ + 1))); }

  int rank_ = 0;
  ncclComm_t communicator_ = nullptr;
};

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
  for (int poll = 0; poll < 20; ++poll) {
    MPI_Barrier(MPI_COMM_WORLD);
    EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  }
  EXPECT_EQ(settle(communicator_), ncclSuccess);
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
