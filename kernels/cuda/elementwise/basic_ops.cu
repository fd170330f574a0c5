#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>

namespace lockstep::cuda {
namespace {

// Accesses: reads 2, writes 1.
template <class P>
__global__ void add_packs(const P* a, const P* b, P* sum, int64_t packs) {
  const int64_t at = thread_index();
  if (at < packs) sum[at] = from_floats<P>(to_floats(a[at]) + to_floats(b[at]));
}

// Accesses: reads 2, writes 1.
template <class From, class To>
__global__ void cast_packs(const From* x, To* y, int64_t packs, bool accumulates) {
  const int64_t at = thread_index();
  if (at >= packs) return;
  const Floats<From> values = to_floats(x[at]);
  y[at] = from_floats<To>(accumulates ? to_floats(y[at]) + values : values);
}

Kernel make_add(const Add& /*op*/, const Signature& signature, Context& context) {
  return [dtype = signature.inputs[0].dtype, count = signature.inputs[0].elements(),
          &context](const KernelArgs& args) {
    with_pack_type(dtype, count, {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
      const int64_t packs = count / P::kSize;
      launch(add_packs<P>, one_thread_each(packs), context.stream, args.in<P>(0), args.in<P>(1),
             args.out<P>(0), packs);
    });
  };
}

Kernel make_cast(const Cast& op, const Signature& signature, Context& context) {
  const int64_t count = signature.inputs[0].elements();
  const bool accumulates = signature.accumulates[0];
  return [=, from = signature.inputs[0].dtype, to = op.dtype, &context](const KernelArgs& args) {
    with_element_type(from, [&]<class Source>(Source) {
      with_element_type(to, [&]<class Result>(Result) {
        // A thread takes a full pack of the narrower type.
        using Narrower = std::conditional_t<sizeof(Source) < sizeof(Result), Source, Result>;
        with_pack_type<Narrower>(count, {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
          using From = Pack<Source, P::kSize>;
          using To = Pack<Result, P::kSize>;
          const int64_t packs = count / P::kSize;
          launch(cast_packs<From, To>, one_thread_each(packs), context.stream, args.in<From>(0),
                 args.out<To>(0), packs, accumulates);
        });
      });
    });
  };
}

Kernel make_zeros(const Zeros& op, const Signature& /*signature*/, Context& context) {
  return [bytes = op.spec.bytes(), &context](const KernelArgs& args) {
    check(cudaMemsetAsync(args.outputs[0], 0, bytes, context.stream), "cudaMemsetAsync");
  };
}

}  // namespace

void add_basic_ops_kernels(KernelTable<Context>& table) {
  table.add(make_add);
  table.add(make_cast);
  table.add(make_zeros);
}

}  // namespace lockstep::cuda
