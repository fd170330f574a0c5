#pragma once

#include <algorithm>
#include <numeric>

#include <mpi.h>
#include <nccl.h>

#include "emulator/tests/fixture.h"

namespace lockstep::emulator {

/// A fresh GPU on each rank, and a communicator of them all.
class NcclTest : public EmulatorTest {
 protected:
  NcclTest() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    cudaSetDevice(rank_);
    EXPECT_EQ(connect(communicator_), ncclSuccess);
  }

  ~NcclTest() override {
    MPI_Barrier(MPI_COMM_WORLD);
    ncclCommAbort(communicator_);
    MPI_Barrier(MPI_COMM_WORLD);
  }

  /// Every rank calls it, but only `members`, in that order, join the communicator.
  ncclResult_t connect(ncclComm_t& communicator, const std::vector<int>& members = everyone()) const {
    ncclUniqueId id{};
    if (rank_ == members[0]) ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, members[0], MPI_COMM_WORLD);
    const auto size = static_cast<int>(members.size());
    const auto place = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
    if (place == size) return ncclSuccess;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT_EQ(ncclCommInitRankConfig(&communicator, size, id, place, &config), ncclInProgress);
    return settle(communicator);
  }

  static std::vector<int> everyone() {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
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

  void send(const void* values, size_t count, int peer, ncclComm_t communicator) {
    EXPECT_EQ(ncclSend(values, count, ncclFloat32, peer, communicator, stream_), ncclInProgress);
    settle(communicator);
  }

  void receive(void* values, size_t count, int peer, ncclComm_t communicator,
               ncclDataType_t type = ncclFloat32) {
    EXPECT_EQ(ncclRecv(values, count, type, peer, communicator, stream_), ncclInProgress);
    settle(communicator);
  }

  /// Every rank calls it: no stream ends, however often all ask, and nothing is reported.
  void expect_hang() {
    for (int poll = 0; poll < 20; ++poll) {
      MPI_Barrier(MPI_COMM_WORLD);
      EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
    }
    EXPECT_EQ(settle(communicator_), ncclSuccess);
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

}  // namespace lockstep::emulator
