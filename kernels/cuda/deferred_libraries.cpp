// Linking cuBLASLt and NVRTC would cost every start of the program over 200 MiB, on CPUs too. So their
// functions are defined here, and the first call, which opening a GPU makes, loads both. cuDNN's frontend
// calls NVRTC, and cuDNN asks for both by name, so it gets the copies that are loaded here.

#include <cublasLt.h>
#include <cuda.h>
#include <nvrtc.h>

#include <lockstep/kernels/cuda/loaded_library.h>

// The library, the result, the name, the parameters and the arguments. A function that is not here fails to
// link.
// clang-format off
#define LOCKSTEP_DEFERRED_FUNCTIONS(F) \
  F(cublas, cublasStatus_t, cublasLtCreate, (cublasLtHandle_t* handle), (handle)) \
  F(cublas, cublasStatus_t, cublasLtDestroy, (cublasLtHandle_t handle), (handle)) \
  F(cublas, size_t, cublasLtGetVersion, (), ()) \
  F(cublas, const char*, cublasLtGetStatusString, (cublasStatus_t status), (status)) \
  F(cublas, cublasStatus_t, cublasLtMatmul, \
    (cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a, \
     cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout, const void* beta, \
     const void* c, cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout, \
     const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t bytes, cudaStream_t stream), \
    (handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d, d_layout, algorithm, workspace, \
     bytes, stream)) \
  F(cublas, cublasStatus_t, cublasLtMatmulAlgoGetHeuristic, \
    (cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, cublasLtMatrixLayout_t a, \
     cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d, \
     cublasLtMatmulPreference_t preference, int wanted, cublasLtMatmulHeuristicResult_t* results, int* found), \
    (handle, operation, a, b, c, d, preference, wanted, results, found)) \
  F(cublas, cublasStatus_t, cublasLtMatmulDescCreate, \
    (cublasLtMatmulDesc_t* operation, cublasComputeType_t compute, cudaDataType_t scale), \
    (operation, compute, scale)) \
  F(cublas, cublasStatus_t, cublasLtMatmulDescDestroy, (cublasLtMatmulDesc_t operation), (operation)) \
  F(cublas, cublasStatus_t, cublasLtMatmulDescSetAttribute, \
    (cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, const void* value, size_t bytes), \
    (operation, key, value, bytes)) \
  F(cublas, cublasStatus_t, cublasLtMatmulPreferenceCreate, \
    (cublasLtMatmulPreference_t* preference), (preference)) \
  F(cublas, cublasStatus_t, cublasLtMatmulPreferenceDestroy, \
    (cublasLtMatmulPreference_t preference), (preference)) \
  F(cublas, cublasStatus_t, cublasLtMatmulPreferenceSetAttribute, \
    (cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t key, const void* value, \
     size_t bytes), \
    (preference, key, value, bytes)) \
  F(cublas, cublasStatus_t, cublasLtMatrixLayoutCreate, \
    (cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows, uint64_t columns, int64_t stride), \
    (layout, type, rows, columns, stride)) \
  F(cublas, cublasStatus_t, cublasLtMatrixLayoutDestroy, (cublasLtMatrixLayout_t layout), (layout)) \
  F(cublas, cublasStatus_t, cublasLtMatrixLayoutSetAttribute, \
    (cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, const void* value, size_t bytes), \
    (layout, key, value, bytes)) \
  F(nvrtc, nvrtcResult, nvrtcCreateProgram, \
    (nvrtcProgram* program, const char* source, const char* name, int count, const char* const* headers, \
     const char* const* header_names), \
    (program, source, name, count, headers, header_names)) \
  F(nvrtc, nvrtcResult, nvrtcCompileProgram, \
    (nvrtcProgram program, int count, const char* const* options), (program, count, options)) \
  F(nvrtc, nvrtcResult, nvrtcDestroyProgram, (nvrtcProgram* program), (program)) \
  F(nvrtc, nvrtcResult, nvrtcGetCUBIN, (nvrtcProgram program, char* code), (program, code)) \
  F(nvrtc, nvrtcResult, nvrtcGetCUBINSize, (nvrtcProgram program, size_t* bytes), (program, bytes)) \
  F(nvrtc, nvrtcResult, nvrtcGetPTX, (nvrtcProgram program, char* code), (program, code)) \
  F(nvrtc, nvrtcResult, nvrtcGetPTXSize, (nvrtcProgram program, size_t* bytes), (program, bytes)) \
  F(nvrtc, nvrtcResult, nvrtcGetProgramLog, (nvrtcProgram program, char* log), (program, log)) \
  F(nvrtc, nvrtcResult, nvrtcGetProgramLogSize, (nvrtcProgram program, size_t* bytes), (program, bytes))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
namespace lockstep::cuda {
namespace {

/// NVRTC opens this by name when it first compiles. It has no RUNPATH, and ours does not serve it, but the
/// loader gives it a copy that is already loaded. Its own version is in the name, and may be newer than ours.
LoadedLibrary load_builtins_of(const LoadedLibrary& nvrtc) {
  int major = 0;
  int minor = 0;
  nvrtc.find<decltype(::nvrtcVersion)>("nvrtcVersion")(&major, &minor);
  const std::string soname = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  const std::filesystem::path beside = nvrtc.folder() / soname;
  return LoadedLibrary(exists(beside) ? beside.string() : soname);
}

/// All are found at once, so that a library which lacks one is refused before any work.
struct DeferredFunctions {
  LoadedLibrary cublas{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR)};
  LoadedLibrary nvrtc{fmt::format("libnvrtc.so.{}", CUDA_VERSION / 1000)};
  LoadedLibrary nvrtc_builtins = load_builtins_of(nvrtc);

#define LOCKSTEP_FIND(library, Result, name, parameters, arguments) \
  decltype(::name)* name = library.find<decltype(::name)>(#name);
  LOCKSTEP_DEFERRED_FUNCTIONS(LOCKSTEP_FIND)
};

const DeferredFunctions& deferred_functions() {
  static const DeferredFunctions functions;
  return functions;
}

}  // namespace
}  // namespace lockstep::cuda

// Hidden, or other libraries in the process would call these in place of the real ones.
#define LOCKSTEP_FORWARD(library, Result, name, parameters, arguments) \
  asm(".hidden " #name);                                               \
  extern "C" Result name parameters {                                  \
    return lockstep::cuda::deferred_functions().name arguments;        \
  }
LOCKSTEP_DEFERRED_FUNCTIONS(LOCKSTEP_FORWARD)
// NOLINTEND(bugprone-macro-parentheses,readability-inconsistent-declaration-parameter-name)
