#include <bit>
#include <map>
#include <memory>
#include <optional>

#include <cublasLt.h>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep::cuda {
namespace {

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Category::memory : Category::device, "{} failed: {}", call,
       cublasLtGetStatusString(status));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

/// cuBLASLt insists on the exact size of each attribute, so the value's type matters.
template <class Value>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute, Value value) {
  check_cublas(
      cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(Value)),
      "cublasLtMatmulDescSetAttribute");
}

template <class Value>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(Value)),
               "cublasLtMatmulPreferenceSetAttribute");
}

template <class Value>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute, Value value) {
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, attribute, &value, sizeof(Value)),
               "cublasLtMatrixLayoutSetAttribute");
}

cudaDataType_t native(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return CUDA_R_32F;
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::f16:
      return CUDA_R_16F;
    case DType::e4m3:
      return CUDA_R_8F_E4M3;
    case DType::e5m2:
      return CUDA_R_8F_E5M2;
    case DType::i32:
      break;
  }
  refuse_dtype("cuBLASLt", dtype);
}

/// Our row-major matrix as cuBLASLt reads it, which is as its column-major transpose. The tensor's rows make
/// up `batch` matrices.
Owned<cublasLtMatrixLayout_t> transposed_layout(const TensorSpec& spec, int64_t batch) {
  cublasLtMatrixLayout_t layout = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&layout, native(spec.dtype), spec.columns(), spec.rows() / batch,
                                          spec.columns()),
               "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, narrow<int32_t>(batch));
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, spec.elements() / batch);
  }
  return owned;
}

Owned<cublasLtMatmulDesc_t> describe_operation(Transpose transpose) {
  cublasLtMatmulDesc_t operation = nullptr;
  // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, this keeps FP32 operands whole.
  check_cublas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
               "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, transpose == Transpose::b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, transpose == Transpose::a ? CUBLAS_OP_T : CUBLAS_OP_N);
  return owned;
}

/// Of the address, and of those that are multiples of `stride` bytes after it.
uint32_t alignment_of(const void* address, size_t stride = 0) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(address) | stride | kAlignment);
}

/// cuBLASLt takes no promise about a bias's alignment, and its epilogue may read one in vectors of this size.
constexpr uint32_t kEpilogueAlignment = 16;

/// Computes resultᵀ = bᵀ·aᵀ, since only a column-major result can have a bias epilogue. So cuBLASLt's A is
/// our b, its B is our a, and its C and D are both the result.
class Product {
 public:
  Product(Transpose transpose, int64_t batch, const Signature& signature, Context& context)
      : context_(context),
        signature_(signature),
        batch_(batch),
        may_fuse_bias_(has_bias() && context.routes.take(FastRoute::bias_epilogue)),
        operation_(describe_operation(transpose)),
        a_(transposed_layout(signature.inputs[0], batch)),
        b_(transposed_layout(signature.inputs[1], batch)),
        result_(transposed_layout(signature.outputs[0], batch)) {
    expect(!has_bias() || !signature.accumulates[0], "a product with a bias does not accumulate");
  }

  void run(const KernelArgs& args) {
    const void* bias = has_bias() ? args.inputs.back() : nullptr;
    if (has_scales()) {
      set(operation_.get(), CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, args.inputs[3]);
      set(operation_.get(), CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, args.inputs[2]);
    }
    void* result = args.outputs[0];
    const Alignments alignments{alignment_of(args.inputs[0], batch_stride(signature_.inputs[0])),
                                alignment_of(args.inputs[1], batch_stride(signature_.inputs[1])),
                                alignment_of(result, batch_stride(signature_.outputs[0])),
                                alignment_of(bias)};
    if (!plans_.contains(alignments)) plans_[alignments] = make_plan(alignments, bias, args.workspace.size());
    const Plan& plan = plans_[alignments];

    // Without the epilogue, the product is added to rows of the bias, which most kernels still round once.
    const bool starts_from_bias = bias != nullptr && !plan.fuses_bias;
    if (starts_from_bias) repeat_row(bias, result, signature_.outputs[0], context_.stream);
    set_epilogue(plan.fuses_bias ? bias : nullptr);
    const float alpha = 1;
    const float beta = starts_from_bias || signature_.accumulates[0] ? 1 : 0;
    check_cublas(
        cublasLtMatmul(context_.cublas, operation_.get(), &alpha, args.inputs[1], b_.get(), args.inputs[0],
                       a_.get(), &beta, result, result_.get(), result, result_.get(), &plan.algorithm,
                       args.workspace.data(), args.workspace.size(), context_.stream),
        "cublasLtMatmul");
  }

 private:
  /// In bytes. They decide which algorithms are safe, and are not known until the kernel is called.
  struct Alignments {
    uint32_t a, b, result, bias;
    auto operator<=>(const Alignments&) const = default;
  };

  struct Plan {
    cublasLtMatmulAlgo_t algorithm;
    bool fuses_bias;
  };

  bool has_bias() const { return signature_.inputs.size() % 2 == 1; }
  bool has_scales() const { return signature_.inputs.size() > 3; }
  size_t batch_stride(const TensorSpec& spec) const { return batch_ > 1 ? spec.bytes() / batch_ : 0; }

  void set_epilogue(const void* bias) {
    set<uint32_t>(operation_.get(), CUBLASLT_MATMUL_DESC_EPILOGUE,
                  bias != nullptr ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT);
    set(operation_.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  Plan make_plan(const Alignments& alignments, const void* bias, size_t workspace) {
    if (may_fuse_bias_ && alignments.bias >= kEpilogueAlignment) {
      set_epilogue(bias);
      if (const auto fused = best_algorithm(alignments, workspace)) return {*fused, /*fuses_bias=*/true};
    }
    set_epilogue(nullptr);
    if (const auto plain = best_algorithm(alignments, workspace)) return {*plain, /*fuses_bias=*/false};
    fail(Category::device, "cuBLASLt has no algorithm for the product of {} and {} as {}",
         to_string(signature_.inputs[0]), to_string(signature_.inputs[1]), to_string(signature_.outputs[0]));
  }

  /// The heuristic's first choice. Timing the candidates would give other bits from run to run.
  std::optional<cublasLtMatmulAlgo_t> best_algorithm(const Alignments& alignments, size_t workspace) const {
    cublasLtMatmulPreference_t preference = nullptr;
    check_cublas(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
    const Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
    set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace);
    // The other schemes round the partial sums of a split product to the result's type.
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments.b);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments.a);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments.result);
    set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments.result);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(context_.cublas, operation_.get(), b_.get(), a_.get(), result_.get(),
                                       result_.get(), preference, 1, &best, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    return found > 0 ? std::optional(best.algo) : std::nullopt;
  }

  Context& context_;
  Signature signature_;
  int64_t batch_;
  bool may_fuse_bias_;
  Owned<cublasLtMatmulDesc_t> operation_;
  Owned<cublasLtMatrixLayout_t> a_;
  Owned<cublasLtMatrixLayout_t> b_;
  Owned<cublasLtMatrixLayout_t> result_;
  std::map<Alignments, Plan> plans_;
};

Kernel product_kernel(Transpose transpose, int64_t batch, const Signature& signature, Context& context) {
  return [product = std::make_shared<Product>(transpose, batch, signature, context)](const KernelArgs& args) {
    product->run(args);
  };
}

Kernel make_matmul(const MatMul& op, const Signature& signature, Context& context) {
  return product_kernel(op.transpose, 1, signature, context);
}

Kernel make_scaled_matmul(const ScaledMatMul& op, const Signature& signature, Context& context) {
  return product_kernel(op.plain.transpose, 1, signature, context);
}

Kernel make_batched_matmul(const BatchedMatMul& op, const Signature& signature, Context& context) {
  return product_kernel(op.transpose, signature.outputs[0].rows() / op.sizes(signature.inputs).m, signature,
                        context);
}

}  // namespace

void add_matmul_kernels(KernelTable<Context>& table) {
  table.add(make_matmul);
  table.add(make_scaled_matmul);
  table.add(make_batched_matmul);
}

}  // namespace lockstep::cuda
