#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include <lockstep/kernels/fast_routes.h>
#include <lockstep/kernels/kernel_table.h>

struct cublasLtContext;

namespace lockstep::cuda {

class Cudnn;
class CudnnConvolutions;

/// What the kernels of one GPU share. It outlives them.
struct Context {
  Target target() const { return {.kind = DeviceKind::cuda, .compute_capability = compute_capability}; }
  KernelContext for_users() const { return {target(), stream}; }

  cudaStream_t stream = nullptr;  ///< The compute stream.
  cublasLtContext* cublas = nullptr;
  std::shared_ptr<Cudnn> cudnn;  ///< Its handle and plans; made by the first kernel that needs it.
  int compute_capability = 0;    ///< 90 for sm_90.
  int multiprocessors = 0;
  size_t max_shared_bytes = 0;  ///< For one block, after opting in.

  std::shared_ptr<CudnnConvolutions> convolutions;  ///< Their handle and plans, made as `cudnn` is.

  RouteSwitch routes;  ///< Every kernel with a fast route asks it, and the route check sets it.
};

/// Throws a `memory` or `device` error that names the call.
void check(cudaError_t status, const char* call);

const KernelTable<Context>& kernel_table();

}  // namespace lockstep::cuda
