#include <numeric>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/shape/columns.h>

namespace lockstep::cuda {
namespace {

constexpr int kPartsInLaunch = 64;

// Neighbouring parts of the result, measured in packs. They travel as a kernel argument, so that a captured
// graph keeps them and no table has to be copied to the device.
template <class P>
struct Band {
  struct Part {
    const P* from;   // in the input's first row
    int64_t stride;  // between the input's rows
    int64_t start;   // in the band
  };

  Part parts[kPartsInLaunch];
  int count;
  int64_t width;
};

// y [rows, band.width], with `stride` between rows. A thread moves one pack, so warps write whole lines even
// where the parts are narrow.
// Accesses: reads 1, writes 1.
template <class P>
__global__ void join_parts(Band<P> band, P* y, int64_t rows, int64_t stride) {
  const int64_t row = thread_index() / band.width;
  const int64_t column = thread_index() % band.width;
  if (row >= rows) return;
  int found = 0;
#pragma unroll
  for (int step = kPartsInLaunch / 2; step > 0; step /= 2) {
    if (found + step < band.count && band.parts[found + step].start <= column) found += step;
  }
  const auto part = band.parts[found];
  y[row * stride + column] = part.from[row * part.stride + column - part.start];
}

template <class P>
void join_columns(const JoinColumns& op, const Signature& signature, const KernelArgs& args,
                  cudaStream_t stream) {
  const int64_t rows = signature.outputs[0].rows();
  const int64_t stride = signature.outputs[0].columns() / P::kSize;
  P* y = args.out<P>(0);
  Band<P> band{};
  for (const JoinColumns::Part& part : op.parts) {
    band.parts[band.count++] = {args.in<P>(part.input) + part.first / P::kSize,
                                signature.inputs[part.input].columns() / P::kSize, band.width};
    band.width += part.count / P::kSize;
    if (band.count < kPartsInLaunch && &part != &op.parts.back()) continue;
    launch(join_parts<P>, one_thread_each(rows * band.width), stream, band, y, rows, stride);
    y += band.width;
    band = {};
  }
}

const void* least_aligned(std::span<const void* const> addresses) {
  return std::ranges::max(
      addresses, {}, [](const void* address) { return reinterpret_cast<uintptr_t>(address) % kPackBytes; });
}

Kernel make_join_columns(const JoinColumns& op, const Signature& signature, Context& context) {
  int64_t unit = 0;  // every part of every row starts and ends at a multiple of it
  for (const JoinColumns::Part& part : op.parts) {
    unit = std::gcd(std::gcd(unit, signature.inputs[part.input].columns()), std::gcd(part.first, part.count));
  }
  return [=, &context](const KernelArgs& args) {
    with_pack_type(signature.outputs[0].dtype, unit, {least_aligned(args.inputs), args.outputs[0]},
                   [&]<class P>(P) { join_columns<P>(op, signature, args, context.stream); });
  };
}

Kernel make_split_columns(const SplitColumns& op, const Signature& signature, Context& context) {
  return op.from_joins(signature, [&](const JoinColumns& join, const Signature& part) {
    return make_join_columns(join, part, context);
  });
}

}  // namespace

void add_columns_kernels(KernelTable<Context>& table) {
  table.add(make_join_columns);
  table.add(make_split_columns);
}

}  // namespace lockstep::cuda
