#include <cmath>
#include <cstdlib>
#include <cstring>
#include <set>

#include "emulator/tests/fixture.h"

namespace lockstep::emulator {
namespace {

class Runtime : public EmulatorTest {
 protected:
  Runtime() { cudaEventCreateWithFlags(&event_, cudaEventDisableTiming); }

  void order(cudaStream_t earlier, cudaStream_t later) {
    EXPECT_EQ(cudaEventRecord(event_, earlier), cudaSuccess);
    EXPECT_EQ(cudaStreamWaitEvent(later, event_, 0), cudaSuccess);
  }

  /// A gradient goes to the other stream and comes back: (1 * 2) + 3, if the waits hold.
  std::set<float> round_trips(bool wait_for_producer, Faults faults = {}) {
    std::set<float> results;
    for (uint64_t seed = 0; seed < 16; ++seed) {
      restart({.seed = seed, .faults = faults});
      float* value = upload({0});
      enqueue(stream_, [=] { *value = 1; });
      if (wait_for_producer) order(stream_, other_stream_);
      enqueue(other_stream_, [=] { *value *= 2; });
      order(other_stream_, stream_);
      enqueue(stream_, [=] { *value += 3; });
      EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
      results.insert(*value);
    }
    return results;
  }

  cudaEvent_t event_ = nullptr;
};

TEST_F(Runtime, EventsOrderStreamsUnderEverySeed) {
  EXPECT_EQ(round_trips(true), std::set<float>{5});
}

TEST_F(Runtime, ADroppedWaitGivesWrongResults) {
  EXPECT_EQ(round_trips(false), (std::set<float>{4, 5}));
  EXPECT_EQ(round_trips(true, {.drop_waits = true}), std::set<float>{4});
}

TEST_F(Runtime, AQueryIsNotReadyAtFirstAndRunsOnlyWhatTheEventNeeds) {
  std::string ran;
  enqueue(other_stream_, [&] { ran += "needed "; });
  order(other_stream_, stream_);
  enqueue(other_stream_, [&] { ran += "unrelated "; });
  enqueue(stream_, [&] { ran += "before"; });
  cudaEventRecord(event_, stream_);
  enqueue(stream_, [&] { ran += "after"; });
  EXPECT_EQ(cudaEventQuery(event_), cudaErrorNotReady);
  EXPECT_EQ(ran, "");
  EXPECT_EQ(cudaEventQuery(event_), cudaSuccess);
  EXPECT_EQ(ran, "needed before");
  EXPECT_EQ(counts().synchronizations, 0);
}

TEST_F(Runtime, ACopyReadsItsSourceWhenItRuns) {
  void* pinned = nullptr;
  ASSERT_EQ(cudaHostAlloc(&pinned, sizeof(float), cudaHostAllocDefault), cudaSuccess);
  float* device = allocate(1).data();
  EXPECT_TRUE(std::isnan(*device));
  *static_cast<float*>(pinned) = 1;
  ASSERT_EQ(cudaMemcpyAsync(device, pinned, sizeof(float), cudaMemcpyDefault, stream_), cudaSuccess);
  *static_cast<float*>(pinned) = 2;
  ASSERT_EQ(cudaFreeHost(pinned), cudaSuccess);  // waits for the device
  EXPECT_EQ(*device, 2);
  EXPECT_EQ(counts().pageable_copies, 0);
}

TEST_F(Runtime, PitchedCopiesAndFillsLeaveTheGapsAlone) {
  const char* from = upload<char>({'a', 'b', 'c', 'd'});
  char* to = upload(std::vector<char>(8, '.'));
  cudaMemcpy2DAsync(to, 4, from, 2, 2, 2, cudaMemcpyDeviceToDevice, stream_);
  cudaMemset2DAsync(to + 3, 4, '|', 1, 2, stream_);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(std::string(to, 8), "ab.|cd.|");
}

TEST_F(Runtime, OperandsMustLieInLiveMemoryOfTheRightKind) {
  std::vector<float> host(8);
  float* device = allocate(4).data();
  EXPECT_EQ(cudaMemcpyAsync(device + 1, host.data(), 16, cudaMemcpyDefault, stream_), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(device, host.data(), 16, cudaMemcpyDeviceToDevice, stream_),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemsetAsync(host.data(), 0, 4, stream_), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(device + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(device), cudaSuccess);
  EXPECT_EQ(cudaMemcpyAsync(host.data(), device, 4, cudaMemcpyDefault, stream_), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(Runtime, RunningOutOfMemoryIsNotSticky) {
  restart({.memory = 1000});
  allocate<char>(600);
  void* more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 600), cudaErrorMemoryAllocation);
  size_t available = 0;
  size_t total = 0;
  ASSERT_EQ(cudaMemGetInfo(&available, &total), cudaSuccess);
  EXPECT_EQ(std::pair(available, total), std::pair(size_t{400}, size_t{1000}));
}

TEST_F(Runtime, AllocatingWaitingOrQueryingRuinsACapture) {
  void* memory = nullptr;
  const std::vector<std::function<cudaError_t()>> calls{
      [&] { return cudaMalloc(&memory, 4); }, [&] { return cudaStreamSynchronize(stream_); },
      [&] { return cudaEventQuery(event_); }, cudaDeviceSynchronize};
  for (const auto& call : calls) {
    ASSERT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), cudaSuccess);
    EXPECT_EQ(call(), cudaErrorStreamCaptureUnsupported);
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaErrorStreamCaptureInvalidated);
  }
}

TEST_F(Runtime, APlantedFaultSurfacesLateAndStays) {
  restart({.faults = {.illegal_address = 2}});
  int ran = 0;
  for (int launch = 0; launch < 3; ++launch) EXPECT_EQ(enqueue(stream_, [&] { ++ran; }), cudaSuccess);
  EXPECT_EQ(cudaStreamSynchronize(stream_), cudaErrorIllegalAddress);
  EXPECT_EQ(ran, 1);
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaEventRecord(event_, other_stream_), cudaErrorIllegalAddress);
}

TEST_F(Runtime, DevicesFollowTheSettings) {
  restart({.gpus = 2, .sm = 86});
  cudaDeviceProp first{};
  cudaDeviceProp second{};
  cudaGetDeviceProperties(&first, 0);
  cudaGetDeviceProperties(&second, 1);
  EXPECT_EQ(std::pair(first.major, first.minor), std::pair(8, 6));
  EXPECT_EQ(first.sharedMemPerBlockOptin, 99 * 1024);
  EXPECT_NE(std::memcmp(first.uuid.bytes, second.uuid.bytes, sizeof first.uuid.bytes), 0);
  EXPECT_EQ(cudaSetDevice(2), cudaErrorInvalidDevice);
  restart({.gpus = 0});
  int count = 0;
  EXPECT_EQ(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
}

Faults parse_faults(const char* text) {
  setenv("LOCKSTEP_EMULATED_FAULT", text, 1);
  const std::shared_ptr<void> unset(nullptr, [](void*) { unsetenv("LOCKSTEP_EMULATED_FAULT"); });
  return Settings::from_environment().faults;
}

TEST(EmulatorSettings, FaultsApplyToTheirRankAndTyposAreRefused) {
  const Faults faults = parse_faults("illegal_address:rank=0:launch=500,nccl_hang:rank=1,drop_waits");
  EXPECT_EQ(faults.illegal_address, 500);
  EXPECT_EQ(faults.nccl_hang, 0);
  EXPECT_TRUE(faults.drop_waits);
  for (const char* typo :
       {"drop_wait", "nccl_error:launch=3", "nccl_error:collective=x", "nccl_error:rank"}) {
    EXPECT_THROW(parse_faults(typo), std::invalid_argument) << typo;
  }
}

}  // namespace
}  // namespace lockstep::emulator
