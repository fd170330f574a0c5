#pragma once

#include <cstdint>
#include <ostream>
#include <set>

#include <cudnn.h>

// Lets the back end's own code build plans with the real cuDNN and no GPU. The program is linked with
// --wrap for a few of cuDNN's functions, and with a driver that only pretends to load the compiled kernels.
// Plans cannot run, and engines that question a live device drop out.
namespace lockstep::test {

/// From NVIDIA's data sheets and its table of compute capabilities.
struct PaperGpu {
  const char* name;
  int sm;
  int multiprocessors;
  int shared_kib_per_block;
  int blocks_per_multiprocessor;
  int threads_per_multiprocessor;
  int l2_mib;
};

inline void PrintTo(const PaperGpu& gpu, std::ostream* out) {
  *out << "sm_" << gpu.sm;
}

constexpr PaperGpu kPaperGpus[] = {{"NVIDIA A100-SXM4-80GB", 80, 108, 163, 32, 2048, 40},
                                   {"NVIDIA L40S", 89, 142, 99, 24, 1536, 96},
                                   {"NVIDIA H100 80GB HBM3", 90, 132, 227, 32, 2048, 50},
                                   {"NVIDIA B200", 100, 148, 227, 32, 2048, 126},
                                   {"NVIDIA GeForce RTX 5090", 120, 170, 99, 24, 1536, 96}};

/// From now on, cuDNN chooses its engines for this GPU.
void plan_for(const PaperGpu& gpu);

/// What cuDNN says of a plan.
struct BuiltPlan {
  int64_t engine = -1;
  int64_t workspace_bytes = 0;
  std::set<cudnnBackendNumericalNote_t> notes;
};

const BuiltPlan& latest_plan();

}  // namespace lockstep::test
