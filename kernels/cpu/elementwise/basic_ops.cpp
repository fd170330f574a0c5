#include <lockstep/core/graph/basic_ops.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/elementwise/basic_ops.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

Kernel add_kernel(const Add& /*op*/, const Signature& signature, Context& context) {
  const TensorSpec& spec = signature.outputs[0];
  return [dtype = spec.dtype, count = spec.elements(), threads = context.threads](const KernelArgs& args) {
    const Input a(args.inputs[0], dtype);
    const Input b(args.inputs[1], dtype);
    const Output sum(args.outputs[0], dtype);
    in_parallel(threads, count, 1,
                [&](Share share) { add(a + share.begin, b + share.begin, sum + share.begin, share.size()); });
  };
}

Kernel cast_kernel(const Cast& op, const Signature& signature, Context& context) {
  const DType from_type = signature.inputs[0].dtype;
  const int64_t count = signature.inputs[0].elements();
  const bool accumulates = signature.accumulates[0];
  return [=, threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, count, 1, [&](Share share) {
      const Input from = Input(args.inputs[0], from_type) + share.begin;
      const Output to = Output(args.outputs[0], op.dtype) + share.begin;
      if (accumulates) {
        add(to, from, to, share.size());
      } else {
        copy(from, to, share.size());
      }
    });
  };
}

Kernel zeros_kernel(const Zeros& op, const Signature& /*signature*/, Context& context) {
  return
      [dtype = op.spec.dtype, count = op.spec.elements(), threads = context.threads](const KernelArgs& args) {
        const Output zeros(args.outputs[0], dtype);
        in_parallel(threads, count, 1, [&](Share share) { clear(zeros + share.begin, share.size()); });
      };
}

}  // namespace

void add_basic_ops_kernels(KernelTable<Context>& table) {
  table.add(add_kernel);
  table.add(cast_kernel);
  table.add(zeros_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
