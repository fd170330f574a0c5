#pragma once

#include <span>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "emulator/emulator.h"

namespace lockstep::emulator {

/// A fresh GPU with two streams.
class EmulatorTest : public testing::Test {
 protected:
  EmulatorTest() {
    restart();
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    cudaStreamCreateWithFlags(&other_stream_, cudaStreamNonBlocking);
  }

  ~EmulatorTest() override {
    restart();
    for (void* allocation : allocations_) cudaFree(allocation);
  }

  /// Emulated device memory is host memory, so a test can look at it without waiting for anything.
  template <class T = float>
  std::span<T> allocate(size_t count) {
    EXPECT_EQ(cudaMalloc(&allocations_.emplace_back(), count * sizeof(T)), cudaSuccess);
    return {static_cast<T*>(allocations_.back()), count};
  }

  template <class T = float>
  T* upload(const std::vector<T>& values) {
    T* start = allocate<T>(values.size()).data();
    std::copy(values.begin(), values.end(), start);
    return start;
  }

  cudaStream_t stream_ = nullptr;
  cudaStream_t other_stream_ = nullptr;

 private:
  std::vector<void*> allocations_;
};

template <class T>
std::vector<T> values_at(const T* start, size_t count) {
  return {start, start + count};
}

inline testing::AssertionResult complained_of(const std::string& text) {
  return testing::AssertionResult(last_complaint().find(text) != std::string::npos)
         << "the last complaint is: " << last_complaint();
}

}  // namespace lockstep::emulator
