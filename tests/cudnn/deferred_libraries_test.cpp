#include <cublasLt.h>
#include <gmock/gmock.h>
#include <nvrtc.h>

#include <lockstep/kernels/cuda/loaded_library.h>

#include "support/failure.h"

namespace lockstep::cuda {
namespace {

// The first call finds every function that we use, or throws.
TEST(DeferredLibraries, TheRealOnesLoadAndAnswer) {
  EXPECT_THAT(cublasLtGetStatusString(CUBLAS_STATUS_NOT_SUPPORTED), testing::HasSubstr("not supported"));

  cublasLtMatrixLayout_t layout = nullptr;
  ASSERT_EQ(cublasLtMatrixLayoutCreate(&layout, CUDA_R_16BF, 8, 4, 8), CUBLAS_STATUS_SUCCESS);
  const int32_t batch = 3;
  const auto set_batch = [&](size_t bytes) {
    return cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, bytes);
  };
  EXPECT_EQ(set_batch(sizeof(batch)), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(set_batch(1), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_EQ(cublasLtMatrixLayoutDestroy(layout), CUBLAS_STATUS_SUCCESS);

  nvrtcProgram program = nullptr;
  ASSERT_EQ(nvrtcCreateProgram(&program, "", "empty.cu", 0, nullptr, nullptr), NVRTC_SUCCESS);
  EXPECT_EQ(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
}

// CMakeLists.txt also runs this without the loader's cache, as on a host where only our RUNPATH has the
// toolkit.
TEST(DeferredLibraries, NvrtcFindsItsBuiltins) {
  nvrtcProgram program = nullptr;
  ASSERT_EQ(nvrtcCreateProgram(&program, "__global__ void nothing() {}", "nothing.cu", 0, nullptr, nullptr),
            NVRTC_SUCCESS);
  EXPECT_EQ(nvrtcCompileProgram(program, 0, nullptr), NVRTC_SUCCESS);
  EXPECT_EQ(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
}

TEST(DeferredLibraries, AMissingLibraryOrFunctionIsADeviceErrorThatNamesIt) {
  const Error no_library = failure_of([] { const LoadedLibrary library("libcublasLt.so.0"); });
  EXPECT_EQ(no_library.category, Category::device);
  EXPECT_TRUE(mentions(no_library, "libcublasLt.so.0 cannot be loaded"));

  const Error no_function = failure_of([] { LoadedLibrary("libm.so.6").find<void()>("cublasLtCreate"); });
  EXPECT_EQ(no_function.category, Category::device);
  EXPECT_TRUE(mentions(no_function, "libm.so.6 has no function cublasLtCreate"));
}

}  // namespace
}  // namespace lockstep::cuda
