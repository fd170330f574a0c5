#include <numeric>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

namespace lockstep::cuda {
namespace {

// x, y [count] are the packs from `first` on of a batch [samples, width]. A thread takes one of a sample's
// `groups`: the elements of one draw.
// Accesses: reads 1, writes 1, narrow 4 (the generator's counters).
template <class P>
__global__ void drop_elements(const P* x, const DropoutCounters* counters, P* y, int64_t first, int64_t count,
                              int64_t width, int64_t groups, DropoutSite site) {
  constexpr int kPacksInGroup = DropoutSite::kGroup / P::kSize;
  const int64_t group_in_batch = first / kPacksInGroup + thread_index();
  const int64_t sample = group_in_batch / groups;
  const int64_t group = group_in_batch % groups;
  const int64_t column = group * kPacksInGroup;
  const int64_t at = sample * width + column - first;
  if (at >= count) return;
  const int64_t remaining = min(width - column, count - at);

  // The loads are in flight while the mask is drawn.
  P packs[kPacksInGroup] = {};
#pragma unroll
  for (int p = 0; p < kPacksInGroup; ++p) {
    if (p < remaining) packs[p] = x[at + p];
  }
  const uint32_t kept = site.kept(*counters, static_cast<uint32_t>(sample), group);
  const float scale = site.scale();

#pragma unroll
  for (int p = 0; p < kPacksInGroup; ++p) {
    Floats<P> values = to_floats(packs[p]);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i)
      values[i] = (kept >> (p * P::kSize + i) & 1) != 0 ? values[i] * scale : 0;
    if (p < remaining) y[at + p] = from_floats<P>(values);
  }
}

Kernel make_dropout(const Dropout& op, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  const Dropout::Window window = op.window_of(x);
  const int64_t count = x.elements();
  const int64_t width = window.sample_size;
  const int64_t groups = ceil_div(width, DropoutSite::kGroup);
  const int64_t threads = count / width * groups + ceil_div(count % width, DropoutSite::kGroup);
  return [=, dtype = x.dtype, site = op.site, &context](const KernelArgs& args) {
    with_pack_type(dtype, std::gcd(width, count), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      launch(drop_elements<P>, one_thread_each(threads), context.stream, args.in<P>(0),
             args.in<DropoutCounters>(1), args.out<P>(0), window.first / P::kSize, count / P::kSize,
             width / P::kSize, groups, site);
    });
  };
}

struct PackedDropoutShape {
  int64_t rows, width;  ///< The width is in packs.
  int64_t first_row, places;
};

// x, y [rows, width] and places [places, 2]. A thread takes one pack, which lies within one draw's elements.
// Accesses: reads 1, writes 1, narrow 6 (the generator's counters, and a token's place).
template <class P>
__global__ void drop_packed_rows(const P* x, const DropoutCounters* counters, const int32_t* places, P* y,
                                 PackedDropoutShape shape, DropoutSite site) {
  const int64_t at = thread_index();
  const int64_t row = at / shape.width;
  if (row >= shape.rows) return;
  Floats<P> values = to_floats(x[at]);
  const int32_t* place = places + 2 * min(shape.first_row + row, shape.places - 1);
  const int64_t element = (place[1] * shape.width + at % shape.width) * P::kSize;
  const uint32_t kept =
      site.kept(*counters, static_cast<uint32_t>(place[0]), element / DropoutSite::kGroup) >>
      element % DropoutSite::kGroup;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) values[i] = (kept >> i & 1) != 0 ? values[i] * site.scale() : 0;
  y[at] = from_floats<P>(values);
}

Kernel make_packed_dropout(const PackedDropout& op, const Signature& signature, Context& context) {
  return [=, x = signature.inputs[0], places = signature.inputs[2].rows(), &context](const KernelArgs& args) {
    with_pack_type(x.dtype, op.width, {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      const PackedDropoutShape shape{x.elements() / op.width, op.width / P::kSize, op.first_row, places};
      launch(drop_packed_rows<P>, one_thread_each(shape.rows * shape.width), context.stream, args.in<P>(0),
             args.in<DropoutCounters>(1), args.in<int32_t>(2), args.out<P>(0), shape, op.site);
    });
  };
}

}  // namespace

void add_dropout_kernels(KernelTable<Context>& table) {
  table.add(make_packed_dropout);
  table.add(make_dropout);
}

}  // namespace lockstep::cuda
