// The emulator's ldmatrix, mma.sync and cp.async. Which lane holds what is taken from CuTe, which NVIDIA
// tests on GPUs, and so not from our own reading of the manual.

#include <bit>
#include <numeric>
#include <random>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include "emulator/tests/fixture.h"

namespace lockstep::emulator {
namespace {

using cuda::Chunk;

class TensorCores : public EmulatorTest {
 protected:
  /// On one warp, with 4 KiB of shared memory.
  template <class Kernel, class... Args>
  cudaError_t run(Kernel kernel, Args... args) {
    cuda::launch(+kernel, {1, kWarpSize, 4096}, stream_, args...);
    return cudaStreamSynchronize(stream_);
  }

  /// `Mma` is CuTe's name for the instruction.
  template <class T, class Mma>
  void expect_the_product() {
    // Small integers, whose sums are exact in any order. CuTe counts down the columns.
    std::mt19937 random(1);
    std::vector<float> a(256), b(128), c(128);
    for (auto* matrix : {&a, &b, &c}) {
      for (float& value : *matrix) value = static_cast<float>(random() % 31) - 15;
    }
    std::vector<float> wanted = c;
    for (int at = 0; at < 128; ++at) {
      for (int k = 0; k < 16; ++k) wanted[at] += a[at % 16 + 16 * k] * b[at / 16 + 8 * k];
    }

    float* sums = upload(c);
    const auto multiply = [](const float* a, const float* b, float* c) {
      using Traits = cute::MMA_Traits<Mma>;
      const int lane = static_cast<int>(threadIdx.x);
      const auto pair = [&](const float* matrix, auto layout, int i) {
        const T elements[] = {matrix[layout(lane, 2 * i)], matrix[layout(lane, 2 * i + 1)]};
        return std::bit_cast<uint32_t>(elements);
      };
      Chunk own_a;
      float own_c[4];
      for (int i = 0; i < 4; ++i) {
        own_a.pairs[i] = pair(a, typename Traits::ALayout(), i);
        own_c[i] = c[typename Traits::CLayout()(lane, i)];
      }
      cuda::multiply_add<T>(own_c, own_c + 2, own_a, pair(b, typename Traits::BLayout(), 0),
                            pair(b, typename Traits::BLayout(), 1));
      for (int i = 0; i < 4; ++i) c[typename Traits::CLayout()(lane, i)] = own_c[i];
    };
    EXPECT_EQ(run(multiply, upload(a), upload(b), sums), cudaSuccess);
    EXPECT_EQ(values_at(sums, 128), wanted);
  }

  /// Each element is its number in CuTe's count, which is in bits.
  template <bool Transposed, class Load>
  void expect_the_layout() {
    using Traits = cute::Copy_Traits<Load>;
    std::vector<uint16_t> rows;
    std::vector<uint16_t> wanted;
    for (int at = 0; at < kWarpSize * Chunk::kElements; ++at) {
      rows.push_back(typename Traits::SrcLayout()(at / 8, at % 8 * 16) / 16);
      wanted.push_back(typename Traits::DstLayout()(at / 8, at % 8 * 16) / 16);
    }
    uint16_t* elements = upload(rows);
    const auto load = [](Chunk* chunks) {
      Chunk* row = cuda::shared_memory<Chunk>() + threadIdx.x * 7 % 32;  // rows may lie anywhere
      *row = chunks[threadIdx.x];
      __syncwarp();
      chunks[threadIdx.x] = cuda::load_matrices<Transposed>(row);
    };
    EXPECT_EQ(run(load, reinterpret_cast<Chunk*>(elements)), cudaSuccess);
    EXPECT_EQ(values_at(elements, wanted.size()), wanted);
  }

  template <class Kernel, class... Args>
  int64_t conflicts_of(Kernel kernel, Args... args) {
    restart();
    EXPECT_EQ(run(kernel, args...), cudaSuccess);
    return counts().bank_conflicts;
  }

  template <class Kernel>
  void expect_stopped(Kernel kernel, cudaError_t error, const char* complaint) {
    restart();
    EXPECT_EQ(run(kernel, allocate<Chunk>(2).data()), error);
    EXPECT_TRUE(complained_of(complaint));
  }
};

TEST_F(TensorCores, MmaHasCutesLayouts) {
  expect_the_product<__nv_bfloat16, cute::SM80_16x8x16_F32BF16BF16F32_TN>();
  expect_the_product<__half, cute::SM80_16x8x16_F32F16F16F32_TN>();
  EXPECT_EQ(counts().matrix_products, 2);
}

TEST_F(TensorCores, LdmatrixHasCutesLayouts) {
  expect_the_layout<false, cute::SM75_U32x4_LDSM_N>();
  expect_the_layout<true, cute::SM75_U16x8_LDSM_T>();
}

TEST_F(TensorCores, ACopyIsPoisonUntilItsOwnThreadWaits) {
  int* seen = allocate<int>(4).data();
  const auto copy = [](const int* from, int* seen) {
    int* to = cuda::shared_memory<int>();
    to[threadIdx.x] = 5;
    cuda::copy_async(to + threadIdx.x, from, threadIdx.x != 2);
    if (threadIdx.x != 1) cuda::wait_for_copies();
    __syncthreads();
    if (threadIdx.x == 0) std::copy_n(to, 3, seen);
    __syncthreads();
    cuda::wait_for_copies();
    if (threadIdx.x == 1) seen[3] = to[1];
  };
  EXPECT_EQ(run(copy, upload<int>({7}), seen), cudaSuccess);
  EXPECT_EQ(values_at(seen, 4), (std::vector{7, -1, 0, 7}));
}

TEST_F(TensorCores, BankConflictsAreCounted) {
  // Rows 128 bytes apart start in the same bank, so each of the four matrices takes eight turns.
  const auto load = [](unsigned stride, unsigned swizzle) {
    cuda::load_matrices<false>(cuda::shared_memory<Chunk>() + size_t{threadIdx.x} * stride +
                               threadIdx.x % swizzle);
  };
  EXPECT_EQ(conflicts_of(load, 1U, 1U), 0);
  EXPECT_EQ(conflicts_of(load, 8U, 1U), 4 * 7);
  EXPECT_EQ(conflicts_of(load, 8U, 4U), 4 * 1);
  EXPECT_EQ(conflicts_of(load, 8U, 8U), 0);

  const auto copy = [](const Chunk* from, unsigned stride) {
    cuda::copy_async(cuda::shared_memory<Chunk>() + size_t{threadIdx.x} * stride, from, true);
    cuda::wait_for_copies();
  };
  EXPECT_EQ(conflicts_of(copy, allocate<Chunk>(1).data(), 1U), 0);
  EXPECT_EQ(conflicts_of(copy, allocate<Chunk>(1).data(), 2U), 4 * 1);

  // Lanes that want the same word get it together.
  const auto write_twice = [](unsigned stride) {
    for (int i = 0; i < 2; ++i) cuda::in_shared(cuda::shared_memory<int>()[threadIdx.x * stride + i]) = 1;
  };
  EXPECT_EQ(conflicts_of(write_twice, 0U), 0);
  EXPECT_EQ(conflicts_of(write_twice, 3U), 0);
  EXPECT_EQ(conflicts_of(write_twice, 32U), 2 * 31);
}

TEST_F(TensorCores, MisuseStopsTheKernel) {
  static constexpr auto shared_at = [](int byte) {
    return reinterpret_cast<Chunk*>(cuda::shared_memory<char>() + byte);
  };
  expect_stopped([](Chunk* global) { cuda::load_matrices<false>(global); }, cudaErrorIllegalAddress,
                 "ldmatrix outside the 4096 bytes");
  expect_stopped([](Chunk*) { cuda::load_matrices<false>(shared_at(8)); }, cudaErrorMisalignedAddress,
                 "at byte 8");
  expect_stopped([](Chunk* global) { cuda::copy_async(shared_at(4096), global, false); },
                 cudaErrorIllegalAddress, "cp.async outside");
  expect_stopped(
      [](Chunk* global) {
        cuda::copy_async(shared_at(0), reinterpret_cast<Chunk*>(global->pairs + 1), true);
      },
      cudaErrorMisalignedAddress, "cp.async of 16 bytes from");
  expect_stopped([](Chunk* global) { cuda::copy_async(shared_at(0), global, true); }, cudaErrorLaunchFailure,
                 "in flight");
  expect_stopped(
      [](Chunk*) {
        if (threadIdx.x != 3) cuda::load_matrices<false>(shared_at(0));
      },
      cudaErrorLaunchFailure, "only 31 lanes");
  expect_stopped(
      [](Chunk*) {
        (threadIdx.x < 16 ? cuda::load_matrices<false> : cuda::load_matrices<true>)(shared_at(0));
      },
      cudaErrorIllegalInstruction, "another ldmatrix");
}

}  // namespace
}  // namespace lockstep::emulator
