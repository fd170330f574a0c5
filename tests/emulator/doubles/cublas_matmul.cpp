// cuBLASLt's heuristic and matrix product.

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "emulator/doubles/cublas_descriptors.h"
#include "emulator/gpu/memory.h"
#include "emulator/gpu/numbers.h"
#include "emulator/gpu/streams.h"

using namespace lockstep::emulator;

namespace {

constexpr auto kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr auto kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;
constexpr uint64_t kFromHeuristic = 0x6c6f636b73746570;

/// The contents of a cublasLtMatmulAlgo_t. It relies on all that the heuristic was promised.
struct Algorithm {
  uint64_t origin;
  Preference preference;
  uint32_t epilogue;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

bool adds_bias(const Operation& operation) {
  return operation.epilogue == CUBLASLT_EPILOGUE_BIAS;
}

uint32_t alignment_of(const void* pointer) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(pointer) | 256);
}

void check_shapes(const Gemm& gemm) {
  const std::array layouts{gemm.a_layout, gemm.b_layout, gemm.c_layout, gemm.d_layout};
  for (size_t index = 0; index < layouts.size(); ++index) {
    const Layout& layout = layouts[index];
    require(layout.rows > 0 && layout.columns > 0, kInvalid, "{} is empty", "ABCD"[index]);
    require(layout.leading_dimension >= layout.rows, kInvalid, "{} has {} rows and a leading dimension of {}",
            "ABCD"[index], layout.rows, layout.leading_dimension);
    require(layout.batch_count > 0 && layout.batch_count == gemm.d_layout.batch_count, kInvalid,
            "{} has a batch of {}, and D of {}", "ABCD"[index], layout.batch_count,
            gemm.d_layout.batch_count);
    require(layout.batch_stride >= 0, kUnsupported, "a negative batch stride is not emulated");
  }
  const Layout& d = gemm.d_layout;
  require(d.batch_count == 1 ||
              std::cmp_greater_equal(d.batch_stride, (d.columns - 1) * d.leading_dimension + d.rows),
          kUnsupported, "the matrices of D overlap or interleave");
  const auto shape = [](const Layout& layout, bool transpose) {
    return transpose ? std::pair(layout.columns, layout.rows) : std::pair(layout.rows, layout.columns);
  };
  const auto [m, a_depth] = shape(gemm.a_layout, gemm.transpose_a);
  const auto [b_depth, n] = shape(gemm.b_layout, gemm.transpose_b);
  const auto d_shape = shape(gemm.d_layout, false);
  require(a_depth == b_depth && d_shape == std::pair(m, n), kInvalid,
          "op(A) is {} x {}, op(B) is {} x {} and D is {} x {}", m, a_depth, b_depth, n, d_shape.first,
          d_shape.second);
  require(shape(gemm.c_layout, false) == d_shape, kInvalid, "C and D differ in shape");
}

bool is_fp8(const Layout& layout) {
  return size_of(layout.type) == 1;
}

void check_fp8(const Gemm& gemm) {
  require(
      is_fp8(gemm.b_layout) && (gemm.a_layout.type == CUDA_R_8F_E4M3 || gemm.b_layout.type == CUDA_R_8F_E4M3),
      kUnsupported, "A and B must both be FP8, and one of them E4M3");
  require(gemm.transpose_a && !gemm.transpose_b, kUnsupported, "in FP8, A must be transposed and B must not");
  for (const Layout& layout : {gemm.a_layout, gemm.b_layout, gemm.d_layout}) {
    require(layout.leading_dimension * size_of(layout.type) % 16 == 0, kUnsupported,
            "in FP8, columns must be a multiple of 16 bytes apart");
  }
}

void check_types(const Gemm& gemm, const Operation& operation) {
  if (is_fp8(gemm.a_layout)) check_fp8(gemm);
  require(is_fp8(gemm.a_layout) || (operation.a_scale == nullptr && operation.b_scale == nullptr), kInvalid,
          "only FP8 takes scales");
  const cudaDataType input = is_fp8(gemm.a_layout) ? CUDA_R_16BF : gemm.a_layout.type;
  const cudaDataType output = gemm.d_layout.type;
  require((input == gemm.b_layout.type || is_fp8(gemm.a_layout)) && output == gemm.c_layout.type,
          kUnsupported, "A and B must share a type, and so must C and D");
  require((input == CUDA_R_32F || input == CUDA_R_16BF || input == CUDA_R_16F) &&
              (output == input || output == CUDA_R_32F),
          kUnsupported, "inputs of type {} cannot give type {}", static_cast<int>(input),
          static_cast<int>(output));
  require(operation.compute_type == CUBLAS_COMPUTE_32F ||
              operation.compute_type == CUBLAS_COMPUTE_32F_PEDANTIC || (gemm.tf32 && input == CUDA_R_32F),
          kUnsupported, "compute type {} does not go with these inputs",
          static_cast<int>(operation.compute_type));
  require(operation.scale_type == CUDA_R_32F, kUnsupported, "alpha and beta must be floats");
  require(operation.bias_type == -1 || operation.bias_type == static_cast<int32_t>(output), kUnsupported,
          "the bias must have D's type");
}

/// All but the scalars and pointers.
Gemm describe(const Operation& operation, cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d) {
  for (const int32_t transpose : {operation.transpose_a, operation.transpose_b}) {
    require(transpose == CUBLAS_OP_N || transpose == CUBLAS_OP_T, kInvalid, "{} is not a transpose",
            transpose);
  }
  require(operation.pointer_mode == CUBLASLT_POINTER_MODE_HOST, kUnsupported,
          "only host scalars are emulated");
  require(adds_bias(operation) || operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT, kUnsupported,
          "epilogue {} is not emulated", operation.epilogue);
  const Gemm gemm{Layouts::get(a),
                  Layouts::get(b),
                  Layouts::get(c),
                  Layouts::get(d),
                  operation.transpose_a == CUBLAS_OP_T,
                  operation.transpose_b == CUBLAS_OP_T,
                  operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32};
  check_shapes(gemm);
  check_types(gemm, operation);
  return gemm;
}

void check_operand(std::string_view name, const void* start, size_t bytes, size_t alignment) {
  require(is_device_memory(start, bytes), kInvalid, "{}, {} bytes at {}, is not within device memory", name,
          bytes, start);
  require(alignment_of(start) >= std::min<size_t>(alignment, 256), kUnsupported,
          "{} is aligned to {} bytes, and the algorithm relies on {}", name, alignment_of(start), alignment);
}

void check_operands(const Gemm& gemm, const Algorithm& algorithm) {
  const auto check_matrix = [&](size_t index, const void* start, const Layout& layout) {
    const std::string_view name = std::string_view("ABCD").substr(index, 1);
    check_operand(name, start, layout.bytes(),
                  std::max<size_t>(algorithm.preference.alignments[index],
                                   is_fp8(gemm.a_layout) ? 16 : size_of(layout.type)));
    const auto* first = static_cast<const std::byte*>(start);
    if (layout.batch_count > 1) {
      check_operand(fmt::format("the second matrix of {}", name), first + layout.offset_of_matrix(1), 1,
                    algorithm.preference.alignments[index]);
    }
    const auto* d = static_cast<const std::byte*>(gemm.d);
    const bool in_place = index >= 2 && first == d && layout == gemm.d_layout;
    require(in_place || first + layout.bytes() <= d || d + gemm.d_layout.bytes() <= first, kInvalid,
            "{} overlaps D", name);
  };
  check_matrix(3, gemm.d, gemm.d_layout);
  check_matrix(0, gemm.a, gemm.a_layout);
  check_matrix(1, gemm.b, gemm.b_layout);
  if (gemm.beta != 0 || gemm.c != nullptr) check_matrix(2, gemm.c, gemm.c_layout);
  if (algorithm.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    // The heuristic has no preference for it, so an epilogue may rely on whole vectors.
    check_operand("the bias", gemm.bias, gemm.d_layout.rows * size_of(gemm.d_layout.type), 16);
  }
}

/// Only both ends: poisoning 32 MiB would take far longer than the product.
void scribble_on(void* workspace, size_t bytes) {
  const size_t edge = std::min<size_t>(bytes, 4096);
  std::fill_n(static_cast<unsigned char*>(workspace), edge, kPoison);
  std::fill_n(static_cast<unsigned char*>(workspace) + bytes - edge, edge, kPoison);
}

}  // namespace

size_t cublasLtGetVersion() {
  return CUBLAS_VERSION;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    Libraries::get(lightHandle);
    require(requestedAlgoCount > 0, kInvalid, "no algorithm is asked for");
    *returnAlgoCount = 0;
    const Operation& operation = Operations::get(operationDesc);
    describe(operation, Adesc, Bdesc, Cdesc, Ddesc);
    const Algorithm algorithm{kFromHeuristic, Preferences::get(preference), operation.epilogue};
    for (const uint32_t alignment : algorithm.preference.alignments) {
      require(std::has_single_bit(alignment), kInvalid, "{} is not an alignment", alignment);
    }
    if (adds_bias(operation) && gpu().settings.faults.no_bias_epilogue) return;

    cublasLtMatmulHeuristicResult_t& result = heuristicResultsArray[0];
    result = {.workspaceSize = algorithm.preference.max_workspace_bytes, .wavesCount = 1};
    std::memcpy(&result.algo, &algorithm, sizeof algorithm);
    *returnAlgoCount = 1;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc, const void* B,
                              cublasLtMatrixLayout_t Bdesc, const void* beta, const void* C,
                              cublasLtMatrixLayout_t Cdesc, void* D, cublasLtMatrixLayout_t Ddesc,
                              const cublasLtMatmulAlgo_t* algo, void* workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  return entry_point<cublasStatus_t>(__func__, [&] {
    Libraries::get(lightHandle);
    const Operation& operation = Operations::get(computeDesc);
    Gemm gemm = describe(operation, Adesc, Bdesc, Cdesc, Ddesc);
    for (const void* scalar : {alpha, beta}) {
      require(scalar != nullptr && !is_device_memory(scalar, 1), kInvalid,
              "alpha and beta must be on the host");
    }
    gemm.alpha = *static_cast<const float*>(alpha);
    gemm.beta = *static_cast<const float*>(beta);
    gemm.a = A;
    gemm.b = B;
    gemm.c = C;
    gemm.d = D;
    gemm.bias = adds_bias(operation) ? operation.bias : nullptr;

    Algorithm algorithm{};
    if (algo != nullptr) std::memcpy(static_cast<void*>(&algorithm), algo, sizeof algorithm);
    require(algorithm.origin == kFromHeuristic && algorithm.epilogue == operation.epilogue, kUnsupported,
            "the algorithm is not one that the heuristic gave for this epilogue");
    check_operands(gemm, algorithm);
    for (const float* scale : {operation.a_scale, operation.b_scale}) {
      if (scale != nullptr) check_operand("a scale", scale, sizeof(float), 16);
    }
    if (gpu().settings.faults.wrong_bias_epilogue) gemm.bias = nullptr;
    const size_t needed = algorithm.preference.max_workspace_bytes;
    require(workspaceSizeInBytes >= needed, kInvalid,
            "the workspace has {} bytes, and the algorithm needs {}", workspaceSizeInBytes, needed);
    if (workspaceSizeInBytes > 0) check_operand("the workspace", workspace, workspaceSizeInBytes, 256);

    through_runtime(CUBLAS_STATUS_EXECUTION_FAILED, [&] {
      require_working_gpu();
      submit_kernel(stream, [=, scales = std::array{operation.a_scale, operation.b_scale}] {
        scribble_on(workspace, needed);
        Gemm scaled = gemm;
        for (const float* scale : scales) scaled.alpha *= scale != nullptr ? *scale : 1;
        scaled.run();
      });
    });
  });
}
