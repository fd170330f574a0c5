#include <algorithm>
#include <string_view>

#include <lockstep/kernels/cuda/device.h>

#include "harness/suite.h"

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
  return test::run_table(argc, argv, {{device->description(), [&] { return device; }}});
}
