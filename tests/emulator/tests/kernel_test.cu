#include <numeric>
#include <stdexcept>

#include <lockstep/kernels/cuda/launch.h>

#include "emulator/tests/fixture.h"

// In place of the product's, which would bring in the whole back end.
void lockstep::cuda::check(cudaError_t status, const char* /*call*/) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

namespace lockstep::emulator {
namespace {

using cuda::launch;
using cuda::shared_memory;

constexpr unsigned kAllLanes = ~0U;

template <class T>
concept HasAtomicAdd = requires(T* address) { atomicAdd(address, T{1}); };
static_assert(HasAtomicAdd<int> && !HasAtomicAdd<float> && !HasAtomicAdd<double>);

class Kernels : public EmulatorTest {
 protected:
  template <class Kernel, class... Args>
  cudaError_t run(Kernel kernel, const cuda::Grid& grid, Args... args) {
    launch(+kernel, grid, stream_, args...);
    return cudaStreamSynchronize(stream_);
  }
};

__global__ void take_ticket(int* counter, int* tickets) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  tickets[block * blockDim.x * blockDim.y * blockDim.z + thread] = atomicAdd(counter, 1);
}

TEST_F(Kernels, EveryThreadRunsOnceInAnOrderThatTheSeedFixes) {
  constexpr int kThreads = 2 * 3 * 2 * 5 * 3 * 3;
  const auto tickets_for = [&](uint64_t seed) {
    restart({.seed = seed});
    int* tickets = allocate<int>(kThreads).data();
    EXPECT_EQ(run(take_ticket, {{2, 3, 2}, {5, 3, 3}}, upload<int>({0}), tickets), cudaSuccess);
    return values_at(tickets, kThreads);
  };
  std::vector<int> tickets = tickets_for(1);
  EXPECT_EQ(tickets, tickets_for(1));
  EXPECT_NE(tickets, tickets_for(2));
  std::vector<int> each_once(kThreads);
  std::iota(each_once.begin(), each_once.end(), 0);
  std::ranges::sort(tickets);
  EXPECT_EQ(tickets, each_once);
}

/// Each block sums its thread indices, through shuffles and then shared memory.
__global__ void __launch_bounds__(1024) sum_indices(float* sums, bool with_barrier) {
  auto sum = static_cast<float>(threadIdx.x);
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  float* warp_sums = shared_memory<float>();
  if (threadIdx.x % warpSize == 0) warp_sums[threadIdx.x / warpSize] = sum;
  if (with_barrier) __syncthreads();
  if (threadIdx.x == 0)
    sums[blockIdx.x] = std::accumulate(warp_sums, warp_sums + blockDim.x / warpSize, 0.0F);
}

TEST_F(Kernels, ABlockReductionIsRight) {
  float* sums = allocate(8).data();
  ASSERT_EQ(run(sum_indices, {8, 1024, 128}, sums, true), cudaSuccess);
  EXPECT_EQ(values_at(sums, 8), std::vector<float>(8, 1023 * 512));
}

TEST_F(Kernels, AMissingBarrierReadsPoison) {
  const std::span sums = allocate(8);
  ASSERT_EQ(run(sum_indices, {8, 128, 16}, sums.data(), false), cudaSuccess);
  EXPECT_TRUE(std::ranges::any_of(sums, [](float sum) { return isnan(sum); }));
}

TEST_F(Kernels, LanesAreNotInStepWithoutAWarpBarrier) {
  const auto pass_along = [](int* received, bool with_barrier) {
    shared_memory<int>()[threadIdx.x] = 7;
    if (with_barrier) __syncwarp();
    received[threadIdx.x] = shared_memory<int>()[threadIdx.x ^ 1];
  };
  const std::span received = allocate<int>(32);
  ASSERT_EQ(run(pass_along, {1, 32, 128}, received.data(), true), cudaSuccess);
  EXPECT_EQ(std::ranges::count(received, 7), 32);
  ASSERT_EQ(run(pass_along, {1, 32, 128}, received.data(), false), cudaSuccess);
  EXPECT_EQ(std::ranges::count(received, 7), 16);
}

struct LaneResults {
  int indexed, up, down, flipped, any, all;
  unsigned ballot, same, half_ballot;
};

__global__ void use_warp_operations(LaneResults* results) {
  const int lane = static_cast<int>(threadIdx.x);
  results[lane] = {__shfl_sync(kAllLanes, lane, 11, 8),
                   __shfl_up_sync(kAllLanes, lane, 3, 16),
                   __shfl_down_sync(kAllLanes, lane, 3, 16),
                   __shfl_xor_sync(kAllLanes, lane, 8, 8),
                   __any_sync(kAllLanes, lane == 30),
                   __all_sync(kAllLanes, lane != 30),
                   __ballot_sync(kAllLanes, lane % 4),
                   __match_any_sync(kAllLanes, lane / 8),
                   __ballot_sync(lane < 16 ? 0x0000ffff : 0xffff0000, 1)};
}

TEST_F(Kernels, ShufflesAndVotesFollowTheProgrammingGuide) {
  const std::span results = allocate<LaneResults>(32);
  ASSERT_EQ(run(use_warp_operations, {1, 32}, results.data()), cudaSuccess);
  for (int lane = 0; lane < 32; ++lane) {
    const LaneResults& result = results[lane];
    EXPECT_EQ(result.indexed, lane / 8 * 8 + 3);
    EXPECT_EQ(result.up, lane % 16 < 3 ? lane : lane - 3);
    EXPECT_EQ(result.down, lane % 16 > 12 ? lane : lane + 3);
    EXPECT_EQ(result.flipped, (lane & 8) != 0 ? lane - 8 : lane);  // only earlier segments can be read
    EXPECT_TRUE(result.any != 0 && result.all == 0);
    EXPECT_EQ(result.ballot, 0xeeeeeeee);
    EXPECT_EQ(result.same, 0xffU << lane / 8 * 8);
    EXPECT_EQ(result.half_ballot, 0xffffU << lane / 16 * 16);
  }
}

TEST_F(Kernels, AShuffleFromALaneThatHasExitedGivesPoison) {
  const auto kernel = [](float* received) {
    if (threadIdx.x < 20) received[threadIdx.x] = __shfl_down_sync(kAllLanes, 1.0F, 1);
  };
  const std::span received = allocate(20);
  std::ranges::fill(received, 0);
  ASSERT_EQ(run(kernel, {1, 32}, received.data()), cudaSuccess);
  EXPECT_EQ(std::ranges::count(received, 1), 19);
  EXPECT_TRUE(isnan(received[19]));
}

TEST_F(Kernels, ABarrierThatSomeThreadsSkipIsAStickyError) {
  const auto kernel = [] {
    if (threadIdx.x < 40) __syncthreads();
  };
  EXPECT_EQ(run(kernel, {2, 64}), cudaErrorLaunchFailure);
  EXPECT_TRUE(complained_of("only 40 of 64 threads reach the __syncthreads at " __FILE__));
  EXPECT_EQ(cudaGetLastError(), cudaErrorLaunchFailure);
  EXPECT_THROW(launch(+kernel, {1, 32}, stream_), std::runtime_error);
}

TEST_F(Kernels, ThreadsAtDifferentBarriersAreAnError) {
  const auto kernel = [] {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
  };
  EXPECT_EQ(run(kernel, {1, 64}), cudaErrorLaunchFailure);
  EXPECT_TRUE(complained_of("divergent barrier"));
}

TEST_F(Kernels, AMaskMustNameTheCallerAndOnlyLanesThatCome) {
  EXPECT_EQ(run([] { __syncwarp(0xffff); }, {1, 32}), cudaErrorIllegalInstruction);
  EXPECT_TRUE(complained_of("is not in the mask 0x0000ffff"));
  restart();
  const auto kernel = [] {
    if (threadIdx.x < 8) __shfl_sync(kAllLanes, 1, 0);
    __syncthreads();
  };
  EXPECT_EQ(run(kernel, {1, 32}), cudaErrorLaunchFailure);
  EXPECT_TRUE(complained_of("only lanes 0x000000ff reach it"));
}

template <class Vector>
__global__ void copy_vector(const float* from, float* to) {
  *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
}

struct alignas(16) Pack {
  __nv_bfloat16 values[8];
};

TEST_F(Kernels, AMisalignedVectorAccessIsAnError) {
  for (const auto kernel : {copy_vector<float4>, copy_vector<Pack>}) {
    restart();
    float* data = upload({1, 2, 3, 4, 0, 0, 0, 0, 0, 0});
    ASSERT_EQ(run(kernel, {1, 1}, data, data + 4), cudaSuccess);
    EXPECT_EQ(data[7], 4);
    EXPECT_EQ(run(kernel, {1, 1}, data + 5, data), cudaErrorMisalignedAddress);
    EXPECT_TRUE(complained_of("needs 16-byte alignment"));
    restart();
    EXPECT_EQ(run(kernel, {1, 1}, data, data + 6), cudaErrorMisalignedAddress);
  }
}

__global__ void write_shared(int index) {
  shared_memory<int>()[index] = 0;
}

TEST_F(Kernels, AWriteOutsideSharedMemoryIsAnError) {
  EXPECT_EQ(run(write_shared, {1, 1, 40}, 9), cudaSuccess);
  for (const int index : {-1, 10}) {
    restart();
    EXPECT_EQ(run(write_shared, {1, 1, 40}, index), cudaErrorIllegalAddress);
  }
}

TEST_F(Kernels, LaunchOptsInToSharedMemoryUpToTheLimit) {
  EXPECT_EQ(cuda::detail::start_kernel(write_shared, {1, 1, 49 << 10}, stream_, 0), cudaErrorInvalidValue);
  EXPECT_EQ(run(write_shared, {1, 1, 227 << 10}, 50'000), cudaSuccess);
  EXPECT_THROW(run(write_shared, {1, 1, 228 << 10}, 0), std::runtime_error);
}

TEST_F(Kernels, ImpossibleLaunchesAreRefused) {
  for (const cuda::Grid grid : {cuda::Grid{0, 1}, {1, 0}, {{1, 65536}, 1}, {1, {32, 33}}, {1, {1, 1, 65}}}) {
    EXPECT_THROW(run([] {}, grid), std::runtime_error);
  }
  int on_the_host = 0;
  EXPECT_THROW(run(take_ticket, {1, 1}, upload<int>({0}), &on_the_host), std::runtime_error);
  EXPECT_TRUE(complained_of("argument 1"));
  EXPECT_EQ(run([] {}, {1, 1}), cudaSuccess);
}

TEST_F(Kernels, AGraphFreezesArgumentsAndRunsOnlyWhenLaunched) {
  int* total = upload<int>({0});
  int increment = 2;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t instance = nullptr;
  ASSERT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), cudaSuccess);
  launch(+[](int* sum, int term) { atomicAdd(sum, term); }, {1, 5, 64 << 10}, stream_, total, increment++);
  ASSERT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
  ASSERT_EQ(cudaGraphInstantiate(&instance, graph, 0), cudaSuccess);
  cudaGraphDestroy(graph);
  for (int replay = 0; replay < increment; ++replay) cudaGraphLaunch(instance, stream_);
  cudaGraphExecDestroy(instance);
  EXPECT_EQ(*total, 0);
  ASSERT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
  EXPECT_EQ(*total, 3 * 5 * 2);
  EXPECT_EQ(counts().kernel_launches, 0);
  EXPECT_EQ(counts().graph_launches, 3);
  EXPECT_EQ(counts().kernels_run, 3);
}

}  // namespace
}  // namespace lockstep::emulator
