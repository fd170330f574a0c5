#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/kernels.h>
#include <lockstep/kernels/scale.h>

namespace lockstep::cuda {
namespace {

template <class P>
__global__ void scale_packs(const P* x, P* y, int64_t packs, float factor) {
  const int64_t at = thread_index();
  if (at >= packs) return;
  Floats<P> values = to_floats(x[at]);
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) values[i] *= factor;
  y[at] = from_floats<P>(values);
}

Kernel make_scale(const Scale& op, const Signature& signature, Context& context) {
  return [factor = op.factor, dtype = signature.inputs[0].dtype, count = signature.inputs[0].elements(),
          &context](const KernelArgs& args) {
    with_pack_type(dtype, count, {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      const int64_t packs = count / P::kSize;
      launch(scale_packs<P>, one_thread_each(packs), context.stream, args.in<P>(0), args.out<P>(0), packs,
             factor);
    });
  };
}

}  // namespace

void add_scale_kernels(KernelTable<Context>& table) {
  table.add(make_scale);
}

}  // namespace lockstep::cuda
