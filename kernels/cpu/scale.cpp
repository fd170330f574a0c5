#include <algorithm>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/scale.h>

namespace lockstep::cpu {
namespace {

Kernel scale_kernel(const Scale& op, const Signature& signature, Context& context) {
  const TensorSpec& x = signature.inputs[0];
  return [factor = op.factor, dtype = x.dtype, elements = x.elements(),
          threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, elements, 1, [&](Share share) {
      constexpr int64_t kChunk = 512;
      float values[kChunk];
      for (int64_t first = share.begin; first < share.end; first += kChunk) {
        const int64_t count = std::min(kChunk, share.end - first);
        const size_t offset = first * size_of(dtype);
        convert(args.in<std::byte>(0) + offset, dtype, values, DType::f32, count);
        for (int64_t i = 0; i < count; ++i) values[i] *= factor;
        convert(values, DType::f32, args.out<std::byte>(0) + offset, dtype, count);
      }
    });
  };
}

}  // namespace

void add_scale_kernels(KernelTable<Context>& table) {
  table.add(scale_kernel);
}

}  // namespace lockstep::cpu
