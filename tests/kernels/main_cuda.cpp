#include <algorithm>
#include <string_view>

#include <gtest/gtest.h>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cuda/device.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

#include "harness/suite.h"

#ifdef LOCKSTEP_LARGE_CASES
namespace lockstep::cases {
void add_large_rows(Table& table, DType t);
}
constexpr auto kMoreRows = lockstep::cases::add_large_rows;
#else
constexpr auto kMoreRows = nullptr;
#endif

TEST(kernel_table, has_as_many_ops_as_the_cpu) {
  EXPECT_EQ(lockstep::cuda::kernel_table().size(), lockstep::cpu::kernel_table().size());
}

// Linked with NVIDIA's libraries, this tests the first GPU. Linked with the emulator, it needs none.
int main(int argc, char** argv) {
  using namespace lockstep;
  if (const cuda::Inventory gpus = cuda::find_gpus(); gpus.count == 0) {
    constexpr int kSkipped = 77;
    fmt::print("needs hardware: a GPU ({})\n", gpus.problem);
    return kSkipped;
  }
  auto device = std::make_shared<cuda::CudaDevice>(0);
  // compute-sanitizer is for our own kernels, and cuDNN would spend its time compiling plans.
  if (std::find(argv, argv + argc, std::string_view("--without-cudnn")) != argv + argc) {
    device->routes().allowed.remove(FastRoute::cudnn_attention);
    device->routes().allowed.remove(FastRoute::cudnn_convolution);
  }
  const auto takes = [&](const cases::OpCase& row) {
    return row.op != "fp8_matmul" || has_fp8(device->target());
  };
  return cases::run_table(argc, argv, {{device->description(), [&] { return device; }, takes}}, kMoreRows);
}
