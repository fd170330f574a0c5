#pragma once

// cuDNN's frontend is slow to compile, so only the cudnn_*.cpp files include this, and a unity build reads it
// once for all of them.

#include <memory>

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <lockstep/core/base/dtype.h>
#include <lockstep/core/base/error.h>

namespace lockstep::cuda {

namespace fe = cudnn_frontend;

inline fe::DataType_t cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return fe::DataType_t::FLOAT;
    case DType::bf16:
      return fe::DataType_t::BFLOAT16;
    case DType::f16:
      return fe::DataType_t::HALF;
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("cuDNN", dtype);
}

using CudnnHandle = std::shared_ptr<cudnnContext>;

/// A handle on the current GPU that queues its work on the stream. Throws a `device` error if there is none.
inline CudnnHandle make_cudnn_handle(cudaStream_t stream) {
  const auto check_call = [](cudnnStatus_t status, const char* call) {
    if (status == CUDNN_STATUS_SUCCESS) return;
    fail(Category::device, "{} failed: {}\n{}", call, cudnnGetErrorString(status),
         fe::detail::get_last_error_string_());
  };
  cudnnHandle_t created = nullptr;
  check_call(cudnnCreate(&created), "cudnnCreate");
  CudnnHandle handle(created, cudnnDestroy);
  check_call(cudnnSetStream(created, stream), "cudnnSetStream");
  return handle;
}

}  // namespace lockstep::cuda
