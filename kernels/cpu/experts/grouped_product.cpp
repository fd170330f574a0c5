#include <lockstep/kernels/cpu/convolution/descriptors.h>
#include <lockstep/kernels/cpu/dnnl_threads.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/experts/grouped_product.cpp"
#include <lockstep/kernels/cpu/matmul/gemm.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

dnnl_status_t multiply_by_onednn(const Gemm& gemm) {
  const auto floats = [](const Matrix& matrix) { return static_cast<const float*>(matrix.data.data()); };
  return dnnl_sgemm(gemm.a.is_transposed ? 'T' : 'N', gemm.b.is_transposed ? 'T' : 'N', gemm.a.rows,
                    gemm.b.columns, gemm.a.columns, 1, floats(gemm.a), gemm.a.step, floats(gemm.b),
                    gemm.b.step, gemm.accumulates ? 1 : 0, static_cast<float*>(gemm.c.data()),
                    gemm.b.columns);
}

Matrix operand(Input data, int64_t rows, int64_t columns, int64_t step, bool is_transposed) {
  return is_transposed ? Matrix(data, columns, rows, step).transposed() : Matrix(data, rows, columns, step);
}

// A thread takes a whole expert. Only one with a large share of the rows is cut into bands of its result.
Kernel grouped_product_kernel(const GroupedProduct& op, const Signature& signature, Context& context) {
  const GroupedSizes sizes = op.sizes(signature.inputs);
  const DType dtype = signature.inputs[1].dtype;
  const DType result = signature.outputs[0].dtype;
  const bool accumulates = signature.accumulates[0];
  const Multiplier multiplier(dtype, context.bf16_unit);
  const bool packs = dtype != DType::f32 || op.ignores_threads;
  const int64_t thread_floats = packs ? GemmTiling(sizes.largest()).thread_floats() : 0;
  return [=, threads = context.threads](const KernelArgs& args) {
    const auto* offsets = args.in<int32_t>(0);
    auto* scratch = Scratch(args.workspace).take<float>(threads * thread_floats);
    const dnnl::ThreadCount alone(1);
    std::atomic<dnnl_status_t> failure = dnnl_success;
    const auto run_band = [&](int64_t task, int thread) {
      const int expert = static_cast<int>(task / threads);
      const int64_t rows = offsets[expert + 1] - offsets[expert];
      const int64_t bands =
          std::clamp<int64_t>(4 * rows * threads / (offsets[sizes.experts] + 1), 1, threads);
      const GroupedSizes::Product product = sizes.of(offsets, expert);
      const int64_t height = round_up(ceil_div(int64_t{product.m}, bands), kLine);
      const int64_t first = task % threads * height;
      if (first >= product.m) return;
      const Matrix a = operand(Input(args.inputs[1], dtype) + product.a, product.m, product.k, sizes.a_step(),
                               sizes.transpose == Transpose::a);
      const Gemm gemm{.multiplier = multiplier,
                      .a = a.part(first, height, 0, product.k),
                      .b = operand(Input(args.inputs[2], dtype) + product.b, product.k, product.n,
                                   sizes.b_step(), sizes.transpose == Transpose::b),
                      .c = Output(args.outputs[0], result) + (product.c + first * product.n),
                      .bias = {nullptr, dtype},
                      .accumulates = accumulates,
                      .all_rows = product.m};
      if (product.k == 0) {
        if (!accumulates) clear(gemm.c, gemm.a.rows * product.n);
      } else if (packs || gemm.takes_dot_products()) {
        gemm.run(1, scratch + thread * thread_floats);
      } else if (const dnnl_status_t status = multiply_by_onednn(gemm); status != dnnl_success) {
        failure = status;
      }
    };
    share_tasks(threads, int64_t{sizes.experts} * threads, int64_t{sizes.outputs} * sizes.inputs, run_band);
    dnnl::check(failure, "multiply matrices");
  };
}

}  // namespace

void add_grouped_product_kernels(KernelTable<Context>& table) {
  table.add(grouped_product_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
