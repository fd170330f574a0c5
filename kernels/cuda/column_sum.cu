#include <lockstep/kernels/cuda/column_sum.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/kernels.h>
#include <lockstep/kernels/cuda/partials.h>
#include <lockstep/kernels/matmul.h>

namespace lockstep::cuda {
namespace {

// A strip one cache line wide leaves many threads to share its rows, and many blocks to share the columns.
constexpr int kStripPacks = 8;
constexpr int kRowsAtOnce = kBlockThreads / kStripPacks;

// x [rows, width] in packs -> sums [gridDim.y, width] in elements. A block takes a strip of columns. Its
// threads lie kStripPacks across and kRowsAtOnce down, and the grid's y goes on further down.
template <class P>
__global__ void sum_columns(const P* x, float* sums, int64_t rows, int64_t width, bool accumulates) {
  const int64_t strip = int64_t{blockIdx.x} * kStripPacks;
  const int64_t column = strip + threadIdx.x;
  const int64_t first_row = int64_t{blockIdx.y} * kRowsAtOnce + threadIdx.y;
  Floats<P> mine{};
  if (column < width) {
    for_strided<8>(x, first_row * width + column, rows * width, width * gridDim.y * kRowsAtOnce,
                   [&](Floats<P> values) { mine = mine + values; });
  }

  const unsigned thread = threadIdx.y * kStripPacks + threadIdx.x;
  auto* of_thread = shared_memory<Floats<P>>();  // [kRowsAtOnce, kStripPacks]
  of_thread[thread] = mine;
  __syncthreads();

  // From here a thread takes one element of the strip.
  const unsigned pack = thread / P::kSize;
  const auto element = static_cast<int>(thread % P::kSize);
  if (pack >= kStripPacks || strip + pack >= width) return;
  float total = 0;
  for (int row = 0; row < kRowsAtOnce; ++row) total += of_thread[row * kStripPacks + pack][element];
  float& sum = sums[(blockIdx.y * width + strip) * P::kSize + thread];
  sum = accumulates ? sum + total : total;
}

// row [width] -> matrix [rows, width], in packs.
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
    const Grid grid{{narrow<unsigned>(ceil_div(packs, kStripPacks)), narrow<unsigned>(parts)},
                    {kStripPacks, kRowsAtOnce},
                    kBlockThreads * sizeof(Floats<P>)};
    launch(sum_columns<P>, grid, stream, reinterpret_cast<const P*>(x), sums, rows, packs, accumulates);
  });
}

Kernel make_column_sum(const ColumnSum& /*op*/, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  const int64_t rows = x.rows();
  const int64_t width = x.columns();
  const int64_t parts = column_sum_partials(rows);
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
