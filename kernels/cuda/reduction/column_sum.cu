#include <lockstep/kernels/cuda/column_strip.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

namespace lockstep::cuda {
namespace {

// x [rows, width] in packs -> sums [gridDim.y, width] in elements.
// Accesses: reads 1, writes 0, narrow 2 (a block's sums).
template <class P>
__global__ void sum_columns(const P* x, float* sums, int64_t rows, int64_t width, bool accumulates) {
  const ColumnStrip<P> strip(rows, width);
  Floats<P> mine{};
  for_strided<8>(x, strip.begin, strip.end, strip.stride, [&](Floats<P> values) { mine = mine + values; });
  strip.put(mine, sums, accumulates);
}

// row [width] -> matrix [rows, width], in packs.
// Accesses: reads 1, writes 1.
template <class P>
__global__ void copy_to_rows(const P* row, P* matrix, int64_t rows, int64_t width) {
  const int64_t at = thread_index();
  if (at < rows * width) matrix[at] = row[at % width];
}

/// x [rows, width] -> sums [parts, width], each from its own share of the rows.
template <class T>
void sum_in_parts(const T* x, int64_t rows, int64_t width, float* sums, int64_t parts, bool accumulates,
                  cudaStream_t stream) {
  with_pack_type<T>(width, {x}, [&]<class P>(P) {
    const int64_t packs = width / P::kSize;
    launch(sum_columns<P>, ColumnStrip<P>::grid(packs, parts), stream, reinterpret_cast<const P*>(x), sums,
           rows, packs, accumulates);
  });
}

Kernel make_column_sum(const ColumnSum& /*op*/, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  const int64_t rows = x.rows();
  const int64_t width = x.columns();
  const int64_t parts = ColumnSum::gpu_partials(rows);
  const bool accumulates = signature.accumulates[0];
  return [=, dtype = x.dtype, &context](const KernelArgs& args) {
    auto* partials = Scratch(args.workspace).take<float>(parts * width);
    with_element_type(dtype, [&]<class T>(T) {
      sum_in_parts(args.in<T>(0), rows, width, partials, parts, /*accumulates=*/false, context.stream);
    });
    sum_partials(partials, parts, width, args.out<float>(0), accumulates, context.stream);
  };
}

}  // namespace

void sum_partials(const float* partials, int64_t count, int64_t width, float* total, bool accumulates,
                  cudaStream_t stream) {
  sum_in_parts(partials, count, width, total, /*parts=*/1, accumulates, stream);
}

void repeat_row(const void* row, void* matrix, const TensorSpec& spec, cudaStream_t stream) {
  with_pack_type(spec.dtype, spec.columns(), {row, matrix}, [&]<class P>(P) {
    launch(copy_to_rows<P>, one_thread_each(spec.elements() / P::kSize), stream, static_cast<const P*>(row),
           static_cast<P*>(matrix), spec.rows(), spec.columns() / P::kSize);
  });
}

void add_column_sum_kernels(KernelTable<Context>& table) {
  table.add(make_column_sum);
}

}  // namespace lockstep::cuda
