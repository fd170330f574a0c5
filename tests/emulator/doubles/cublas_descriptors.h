#pragma once

#include <array>
#include <cstdint>

#include <cublasLt.h>

#include "emulator/doubles/gemm.h"
#include "emulator/gpu/handles.h"

namespace lockstep::emulator {

// Each member has the type that cublasLt.h gives its attribute, because sizes must match exactly.

struct Operation {
  cublasComputeType_t compute_type;
  cudaDataType scale_type;
  int32_t transpose_a = CUBLAS_OP_N;
  int32_t transpose_b = CUBLAS_OP_N;
  int32_t pointer_mode = CUBLASLT_POINTER_MODE_HOST;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  int32_t bias_type = -1;
  const float* a_scale = nullptr;
  const float* b_scale = nullptr;
};

struct Preference {
  uint64_t max_workspace_bytes = 0;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  ///< Promised for A, B, C and D.
};

struct Library {};

using Libraries = Handles<cublasLtHandle_t, Library, CUBLAS_STATUS_NOT_INITIALIZED>;
using Operations = Handles<cublasLtMatmulDesc_t, Operation, CUBLAS_STATUS_INVALID_VALUE>;
using Layouts = Handles<cublasLtMatrixLayout_t, Layout, CUBLAS_STATUS_INVALID_VALUE>;
using Preferences = Handles<cublasLtMatmulPreference_t, Preference, CUBLAS_STATUS_INVALID_VALUE>;

}  // namespace lockstep::emulator
