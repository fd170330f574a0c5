#include <cmath>

#include <cublasLt.h>

#include "emulator/tests/fixture.h"

namespace lockstep::emulator {
namespace {

/// The row-major Y[2, 2] = X[2, 3] * W[2, 3]^T, as the column-major W^T * X.
class Cublas : public EmulatorTest {
 protected:
  Cublas() {
    cublasLtCreate(&handle_);
    cublasLtMatmulDescCreate(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference_);
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  }

  static cublasLtMatrixLayout_t layout(int rows, int columns, int leading, cudaDataType type = CUDA_R_32F) {
    cublasLtMatrixLayout_t made = nullptr;
    cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading);
    return made;
  }

  template <class T>
  cublasStatus_t set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return cublasLtMatmulDescSetAttribute(operation_, attribute, static_cast<void*>(&value), sizeof(T));
  }

  template <class T>
  cublasStatus_t set(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
    return cublasLtMatmulPreferenceSetAttribute(preference_, attribute, &value, sizeof value);
  }

  cublasStatus_t choose() {
    return cublasLtMatmulAlgoGetHeuristic(handle_, operation_, w_layout_, x_layout_, y_layout_, y_layout_,
                                          preference_, 1, &choice_, &found_);
  }

  cublasStatus_t multiply(void* workspace = nullptr, size_t workspace_bytes = 0) {
    if (const cublasStatus_t status = choose(); status != CUBLAS_STATUS_SUCCESS) return status;
    return cublasLtMatmul(handle_, operation_, &alpha_, w_, w_layout_, x_, x_layout_, &beta_, y_, y_layout_,
                          y_, y_layout_, &choice_.algo, workspace, workspace_bytes, stream_);
  }

  std::vector<float> result() {
    EXPECT_EQ(cudaStreamSynchronize(stream_), cudaSuccess);
    return values_at(y_, 4);
  }

  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  cublasLtMatmulHeuristicResult_t choice_{};
  int found_ = -1;
  cublasLtMatrixLayout_t w_layout_ = layout(3, 2, 3);
  cublasLtMatrixLayout_t x_layout_ = layout(3, 2, 3);
  cublasLtMatrixLayout_t y_layout_ = layout(2, 2, 2);
  const void* w_ = upload({1, 10, 100, 0, -1, 0});
  const void* x_ = upload({1, 2, 3, 4, 5, 6});
  float* y_ = allocate(4).data();
  float alpha_ = 1;
  float beta_ = 0;
};

TEST_F(Cublas, MultipliesLateAndIgnoresCWhenBetaIsZero) {
  ASSERT_EQ(multiply(), CUBLAS_STATUS_SUCCESS);
  EXPECT_TRUE(std::isnan(*y_));
  EXPECT_EQ(result(), (std::vector<float>{321, -2, 654, -5}));
}

TEST_F(Cublas, ScalesAccumulatesAndAddsBiasWithTheScalarsOfTheCall) {
  y_ = upload({1, 2, 3, 4});
  alpha_ = 2;
  beta_ = 10;
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, upload({1000, 2000}));
  ASSERT_EQ(multiply(), CUBLAS_STATUS_SUCCESS);
  alpha_ = beta_ = 0;
  EXPECT_EQ(result(), (std::vector<float>{1652, 2016, 2338, 2030}));
}

TEST_F(Cublas, TakesBfloat16InputsWithPaddedColumnsAndAFloatOutput) {
  w_ = upload<__nv_bfloat16>({1, 10, 100, NAN, 0, -1, 0});
  x_ = upload<__nv_bfloat16>({1, 2, 3, 4, 5, 6});
  w_layout_ = layout(3, 2, 4, CUDA_R_16BF);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
  x_layout_ = layout(3, 2, 3, CUDA_R_16BF);
  ASSERT_EQ(multiply(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(result(), (std::vector<float>{321, -2, 654, -5}));  // BF16 could not hold 321
}

TEST_F(Cublas, MultipliesStridedBatchesThatAgreeAndAreAlignedAsPromised) {
  const auto set_batch = [](cublasLtMatrixLayout_t of, int32_t count, int64_t stride) {
    cublasLtMatrixLayoutSetAttribute(of, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof count);
    cublasLtMatrixLayoutSetAttribute(of, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
  };
  x_layout_ = layout(3, 1, 3);
  y_layout_ = layout(2, 1, 2);
  set_batch(x_layout_, 2, 3);
  set_batch(y_layout_, 2, 2);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_TRUE(complained_of("A has a batch of 1, and D of 2"));
  set_batch(w_layout_, 2, 0);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_TRUE(complained_of("the second matrix of D is aligned to 8 bytes"));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{4});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{8});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{8});
  ASSERT_EQ(multiply(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(result(), (std::vector<float>{321, -2, 654, -5}));
  set_batch(y_layout_, 2, 1);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_TRUE(complained_of("the matrices of D overlap"));
}

TEST_F(Cublas, AWrongTransposeIsRefused) {
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_TRUE(complained_of("op(A) is 3 x 2, op(B) is 3 x 2"));
}

TEST_F(Cublas, AWrongLeadingDimensionIsRefused) {
  w_layout_ = layout(3, 2, 2);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_TRUE(complained_of("A has 3 rows and a leading dimension of 2"));
  w_layout_ = layout(3, 2, 4);
  EXPECT_EQ(multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_TRUE(complained_of("is not within device memory"));
}

TEST_F(Cublas, AttributeSizesMustMatch) {
  EXPECT_EQ(set(CUBLASLT_MATMUL_DESC_TRANSB, int64_t{CUBLAS_OP_N}), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1024), CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(Cublas, OperandsMustBeAlignedAsPromised) {
  x_ = upload({0, 1, 2, 3, 4, 5, 6}) + 1;
  EXPECT_EQ(multiply(), CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT_TRUE(complained_of("B is aligned to 4 bytes, and the algorithm relies on 256"));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t{4});
  EXPECT_EQ(multiply(), CUBLAS_STATUS_SUCCESS);
}

TEST_F(Cublas, TheWorkspaceIsCheckedAndOverwritten) {
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{1024});
  float* workspace = upload(std::vector<float>(512));
  EXPECT_EQ(multiply(workspace, 512), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(multiply(workspace + 4, 1024), CUBLAS_STATUS_NOT_SUPPORTED);
  ASSERT_EQ(multiply(workspace, 1024), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(result()[0], 321);
  EXPECT_TRUE(std::isnan(workspace[255]));
  EXPECT_EQ(workspace[256], 0);
}

TEST_F(Cublas, TheHeuristicCanFindNothingForABias) {
  restart({.faults = {.no_bias_epilogue = true}});
  ASSERT_EQ(choose(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(found_, 1);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  ASSERT_EQ(choose(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(found_, 0);
}

}  // namespace
}  // namespace lockstep::emulator
