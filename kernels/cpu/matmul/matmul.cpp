#include <atomic>

#include <lockstep/kernels/cpu/convolution/descriptors.h>
#include <lockstep/kernels/cpu/dnnl_threads.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/matmul.cpp"
#include <lockstep/kernels/cpu/matmul/gemm.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// An operand for oneDNN.
struct Floats {
  const float* data;
  int64_t stride;
};

Floats prepare(int threads, const GemmOperand& operand, const void* data, Scratch& scratch) {
  if (operand.copied_floats() == 0) return {static_cast<const float*>(data), operand.stride};
  const Input from(data, DType::f32);
  auto* to = scratch.take<float>(operand.copied_floats());
  in_parallel(threads, operand.rows, operand.columns, [&](Share rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      copy(from + row * operand.columns, to + row * operand.stride, operand.columns);
    }
  });
  return {to, operand.stride};
}

/// c = a·b, or c += a·b, on as many threads as OpenMP is set to use.
dnnl_status_t sgemm(Transpose transpose, MatMul::Sizes sizes, Floats a, Floats b, float* c, int64_t c_stride,
                    bool accumulates) {
  const auto [m, n, k] = sizes;
  return dnnl_sgemm(transpose == Transpose::a ? 'T' : 'N', transpose == Transpose::b ? 'T' : 'N', m, n, k, 1,
                    a.data, a.stride, b.data, b.stride, accumulates ? 1 : 0, c, c_stride);
}

/// Each thread takes a band of the result's longer side, which is up to a quarter faster than oneDNN's own
/// partition. Only if the bands would be thin is that left to it.
void banded_sgemm(int threads, Transpose transpose, MatMul::Sizes sizes, Floats a, Floats b, float* c,
                  int64_t c_stride, bool accumulates) {
  constexpr int64_t kUnit = 16;
  constexpr int64_t kThinnestBand = 64;
  const int64_t longer = std::max(sizes.m, sizes.n);
  if (sizes.m * sizes.n * sizes.k < kFewProducts) threads = 1;
  const bool takes_bands = longer >= kThinnestBand * threads;
  const dnnl::ThreadCount team(takes_bands ? 1 : threads);
  std::atomic<dnnl_status_t> failure = dnnl_success;
  in_parallel(takes_bands ? threads : 1, ceil_div(longer, kUnit), kFewProducts, [&](Share units) {
    const int64_t first = units.begin * kUnit;
    const int64_t count = std::min(units.end * kUnit, longer) - first;
    const int64_t row = sizes.m == longer ? first : 0;
    const int64_t column = first - row;
    MatMul::Sizes band = sizes;
    (sizes.m == longer ? band.m : band.n) = count;
    const dnnl_status_t status =
        sgemm(transpose, band, {a.data + row * (transpose == Transpose::a ? 1 : a.stride), a.stride},
              {b.data + column * (transpose == Transpose::b ? b.stride : 1), b.stride},
              c + row * c_stride + column, c_stride, accumulates);
    if (status != dnnl_success) failure = status;
  });
  dnnl::check(failure, "multiply matrices");
}

/// Whether threads share each matrix of a batch. Otherwise they take whole ones.
bool are_few_and_large(int64_t count, MatMul::Sizes sizes, int threads) {
  return sizes.m * sizes.n * sizes.k >= kFewProducts && count < int64_t{4} * threads;
}

/// For `count` matrices that follow each other.
void batched_sgemm(int threads, Transpose transpose, int64_t count, MatMul::Sizes sizes, Floats a, Floats b,
                   float* c, bool accumulates) {
  const int64_t products = sizes.m * sizes.n * sizes.k;
  const bool shares_matrices = are_few_and_large(count, sizes, threads);
  std::atomic<dnnl_status_t> failure = dnnl_success;
  const dnnl::ThreadCount team(shares_matrices ? threads : 1);
  in_parallel(shares_matrices ? 1 : threads, count, products, [&](Share share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const dnnl_status_t status =
          sgemm(transpose, sizes, {a.data + i * sizes.m * sizes.k, a.stride},
                {b.data + i * sizes.k * sizes.n, b.stride}, c + i * sizes.m * sizes.n, sizes.n, accumulates);
      if (status != dnnl_success) failure = status;
    }
  });
  dnnl::check(failure, "multiply matrices");
}

constexpr int64_t kSymmetricStrips = 4;

/// Whether it is x·xᵀ, and large enough to gain from that.
bool is_symmetric(Transpose transpose, MatMul::Sizes sizes, const KernelArgs& args, bool accumulates) {
  return transpose == Transpose::b && args.inputs.size() == 2 && args.inputs[0] == args.inputs[1] &&
         sizes.m == sizes.n && sizes.n >= 80 * kSymmetricStrips && !accumulates;
}

/// `multiply(first, rows)` fills so many rows of c from the diagonal on, and the rest is their mirror image.
template <class Multiply>
void multiply_symmetric(int threads, int64_t side, Output c, const Multiply& multiply) {
  const int64_t strip = round_up(ceil_div(side, kSymmetricStrips), GemmTiling::kStep);
  for (int64_t first = 0; first < side; first += strip) multiply(first, std::min(strip, side - first));
  const auto mirror = [&](auto* words) {
    share_tasks(threads, ceil_div(side - strip, kLine), kLine * side, [&](int64_t task, int /*thread*/) {
      const int64_t first = strip + task * kLine;
      for (int64_t column = 0; column < first / strip * strip; column += kLine) {
        for (int64_t row = first; row < std::min(first + kLine, side); ++row) {
          for (int64_t i = column; i < column + kLine; ++i) words[row * side + i] = words[i * side + row];
        }
      }
    });
  };
  c.dtype() == DType::f32 ? mirror(static_cast<float*>(c.data())) : mirror(static_cast<uint16_t*>(c.data()));
}

/// Our own product, for a MatMul or for each matrix of a BatchedMatMul.
Kernel gemm_kernel(Transpose transpose, MatMul::Sizes sizes, const Signature& signature,
                   const Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const DType result = signature.outputs[0].dtype;
  const int64_t count = signature.outputs[0].elements() / (sizes.m * sizes.n);
  const bool accumulates = signature.accumulates[0];
  const Multiplier multiplier(dtype, context.bf16_unit);
  return [=, threads = context.threads](const KernelArgs& args) {
    const int64_t thread_floats = GemmTiling(sizes).thread_floats();
    auto* scratch = Scratch(args.workspace).take<float>(threads * thread_floats);
    const auto operand = [&](size_t input, int64_t index, int64_t rows, int64_t columns, bool is_transposed) {
      const Input data = Input(args.inputs[input], dtype) + index * rows * columns;
      return is_transposed ? Matrix(data, columns, rows, rows).transposed()
                           : Matrix(data, rows, columns, columns);
    };
    if (count == 1 && is_symmetric(transpose, sizes, args, accumulates)) {
      const Output c(args.outputs[0], result);
      return multiply_symmetric(threads, sizes.n, c, [&](int64_t first, int64_t rows) {
        const Matrix rest = operand(0, 0, sizes.m, sizes.k, false).part(first, sizes.m, 0, sizes.k);
        Gemm{multiplier,
             rest.part(0, rows, 0, sizes.k),
             rest.transposed(),
             c + first * (sizes.n + 1),
             nullptr,
             false,
             sizes.n}
            .run(threads, scratch);
      });
    }
    const bool shares_matrices = are_few_and_large(count, sizes, threads);
    in_parallel(shares_matrices ? 1 : threads, count, sizes.m * sizes.n * sizes.k, [&](Share share) {
      for (int64_t i = share.begin; i < share.end; ++i) {
        const Gemm gemm{.multiplier = multiplier,
                        .a = operand(0, i, sizes.m, sizes.k, transpose == Transpose::a),
                        .b = operand(1, i, sizes.k, sizes.n, transpose == Transpose::b),
                        .c = Output(args.outputs[0], result) + i * sizes.m * sizes.n,
                        .bias = {args.inputs.size() == 3 ? args.inputs[2] : nullptr, dtype},
                        .accumulates = accumulates};
        gemm.run(shares_matrices ? threads : 1, scratch + share.thread * thread_floats);
      }
    });
  };
}

Kernel matmul_kernel(const MatMul& op, const Signature& signature, Context& context) {
  const MatMul::Sizes sizes = op.sizes(signature.inputs);
  const bool has_bias = signature.inputs.size() == 3;
  const bool accumulates = signature.accumulates[0];
  expect(!(has_bias && accumulates), "only the product without a bias accumulates");
  if (!goes_to_onednn(op, signature)) return gemm_kernel(op.transpose, sizes, signature, context);

  const GemmOperand a_operand = GemmOperand::a(op, signature);
  const GemmOperand b_operand = GemmOperand::b(op, signature);
  return [=, threads = context.threads](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    const Floats a = prepare(threads, a_operand, args.inputs[0], scratch);
    const Floats b = prepare(threads, b_operand, args.inputs[1], scratch);
    auto* c = args.out<float>(0);
    if (has_bias) {
      in_parallel(threads, sizes.m, sizes.n, [&](Share rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row)
          copy(args.in<float>(2), c + row * sizes.n, sizes.n);
      });
    }
    if (!is_symmetric(op.transpose, sizes, args, accumulates))
      return banded_sgemm(threads, op.transpose, sizes, a, b, c, sizes.n, has_bias || accumulates);
    multiply_symmetric(threads, sizes.n, c, [&](int64_t first, int64_t rows) {
      const Floats rest{a.data + first * a.stride, a.stride};
      banded_sgemm(threads, op.transpose, {rows, sizes.n - first, sizes.k}, rest, rest,
                   c + first * (sizes.n + 1), sizes.n, false);
    });
  };
}

Kernel batched_matmul_kernel(const BatchedMatMul& op, const Signature& signature, Context& context) {
  const MatMul::Sizes sizes = op.sizes(signature.inputs);
  if (!goes_to_onednn(op, signature)) return gemm_kernel(op.transpose, sizes, signature, context);

  const int64_t a_stride = signature.inputs[0].columns();
  const int64_t b_stride = signature.inputs[1].columns();
  const int64_t count = signature.outputs[0].elements() / (sizes.m * sizes.n);
  const bool accumulates = signature.accumulates[0];
  return [=, threads = context.threads](const KernelArgs& args) {
    batched_sgemm(threads, op.transpose, count, sizes, {args.in<float>(0), a_stride},
                  {args.in<float>(1), b_stride}, args.out<float>(0), accumulates);
  };
}

Kernel column_sum_kernel(const ColumnSum& /*op*/, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t columns = signature.inputs[0].columns();
  const SumParts parts = SumParts::of_rows(signature.inputs[0].rows());
  const bool accumulates = signature.accumulates[0];
  return [=, threads = context.threads](const KernelArgs& args) {
    const Input x(args.inputs[0], dtype);
    auto* sums = Scratch(args.workspace).take<float>(parts.count() * columns);
    in_parallel(threads, parts.count(), parts.end(0) * columns, [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        float* sum = sums + part * columns;
        clear(sum, columns);
        for (int64_t row = parts.begin(part), end = parts.end(part); row < end; ++row) {
          add(sum, x + row * columns, sum, columns);
        }
      }
    });
    sum_parts(threads, sums, parts.count(), columns, args.out<float>(0), accumulates);
  };
}

}  // namespace

void add_matmul_kernels(KernelTable<Context>& table) {
  table.add(matmul_kernel);
  table.add(batched_matmul_kernel);
  table.add(column_sum_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
