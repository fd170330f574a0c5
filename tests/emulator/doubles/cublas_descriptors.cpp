// cuBLASLt's handles and their attributes.

#include "emulator/doubles/cublas_descriptors.h"

#include <cstring>

#include "emulator/gpu/streams.h"

using namespace lockstep::emulator;

namespace {

template <class Attribute>
void assign(Attribute& attribute, const void* value, size_t bytes) {
  require(value != nullptr && bytes == sizeof attribute, CUBLAS_STATUS_INVALID_VALUE,
          "the attribute has {} bytes, not {}", sizeof attribute, bytes);
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

void refuse_attribute(int attribute) {
  require(false, CUBLAS_STATUS_NOT_SUPPORTED, "attribute {} is not emulated", attribute);
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    through_runtime(CUBLAS_STATUS_NOT_INITIALIZED, [] {
      require_working_gpu();
      refuse_during_capture();
    });
    *lightHandle = Libraries::create({});
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return entry_point<cublasStatus_t>(__func__, [&] { Libraries::destroy(lightHandle); });
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "the library was not initialized";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "an unsupported value or parameter was passed to the function";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "the requested functionality is not supported";
    default:
      return "the function failed to launch on the GPU";
  }
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return entry_point<cublasStatus_t>(__func__,
                                     [&] { *matmulDesc = Operations::create({computeType, scaleType}); });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return entry_point<cublasStatus_t>(__func__, [&] { Operations::destroy(matmulDesc); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    Operation& operation = Operations::get(matmulDesc);
    switch (attr) {
      case CUBLASLT_MATMUL_DESC_TRANSA:
        return assign(operation.transpose_a, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_TRANSB:
        return assign(operation.transpose_b, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_POINTER_MODE:
        return assign(operation.pointer_mode, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return assign(operation.epilogue, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return assign(operation.bias, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER:
        return assign(operation.a_scale, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER:
        return assign(operation.b_scale, buf, sizeInBytes);
      case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE:
        return assign(operation.bias_type, buf, sizeInBytes);
      default:
        return refuse_attribute(attr);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    require(ld >= 0, CUBLAS_STATUS_INVALID_VALUE, "the leading dimension is {}", ld);
    *matLayout = Layouts::create({type, rows, cols, static_cast<size_t>(ld)});
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return entry_point<cublasStatus_t>(__func__, [&] { Layouts::destroy(matLayout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void* buf,
                                                size_t sizeInBytes) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    Layout& layout = Layouts::get(matLayout);
    switch (attr) {
      case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
        return assign(layout.batch_count, buf, sizeInBytes);
      case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
        return assign(layout.batch_stride, buf, sizeInBytes);
      default:
        return refuse_attribute(attr);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return entry_point<cublasStatus_t>(__func__, [&] { *pref = Preferences::create({}); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return entry_point<cublasStatus_t>(__func__, [&] { Preferences::destroy(pref); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    Preference& preference = Preferences::get(pref);
    switch (attr) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
        return assign(preference.max_workspace_bytes, buf, sizeInBytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
        return assign(preference.reduction_schemes, buf, sizeInBytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
        return assign(preference.alignments[attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], buf,
                      sizeInBytes);
      default:
        return refuse_attribute(attr);
    }
  });
}
