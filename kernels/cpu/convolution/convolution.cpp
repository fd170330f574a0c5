#include <lockstep/kernels/cpu/convolution/dnnl.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/convolution/convolution.cpp"
#include <lockstep/kernels/cpu/convolution/patches.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// The tensor itself if it has the type, and otherwise a copy that is widened to FP32.
const void* as_type(DType wanted, int threads, Input from, int64_t count, Scratch& scratch) {
  if (from.dtype() == wanted) return from.data();
  auto* to = scratch.take<float>(count);
  in_parallel(threads, count, 1,
              [&](Share share) { copy(from + share.begin, to + share.begin, share.size()); });
  return to;
}

template <class SomeOp>
Kernel convolution_kernel(const SomeOp& op, const Signature& signature, Context& context) {
  const ConvProblem problem = op.problem(signature.inputs);
  const DType result_dtype = signature.outputs[0].dtype;
  const bool accumulates = signature.accumulates[0];
  if (PatchTiling::suits(problem.shape)) return convolution_by_patches(problem, accumulates, context);

  const DType operands = dnnl_convolution_needs(problem, context.threads).operands;
  return [=, convolve = compile_dnnl_convolution(problem, context.threads),
          threads = context.threads](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    const auto input = [&](size_t index, int64_t count) {
      return as_type(index < 2 ? operands : DType::f32, threads, {args.inputs[index], problem.dtype}, count,
                     scratch);
    };
    const std::array inputs{input(0, problem.input_elements()[0]), input(1, problem.input_elements()[1]),
                            problem.has_bias ? input(2, problem.shape.out_channels) : nullptr};
    if (result_dtype == DType::f32 && !accumulates) return convolve(inputs, args.out<float>(0), scratch);

    const Output result(args.outputs[0], result_dtype);
    auto* sums = scratch.take<float>(problem.result_elements());
    convolve(inputs, sums, scratch);
    in_parallel(threads, problem.result_elements(), 1, [&](Share share) {
      const Output to = result + share.begin;
      accumulates ? add(to, sums + share.begin, to, share.size())
                  : copy(sums + share.begin, to, share.size());
    });
  };
}

}  // namespace

void add_convolution_kernels(KernelTable<Context>& table) {
  table.add(convolution_kernel<Convolution>);
  table.add(convolution_kernel<ConvolutionBackward>);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

size_t workspace_bytes(const ConvProblem& problem, int threads) {
  if (PatchTiling::suits(problem.shape)) return PatchTiling(problem).workspace_bytes(threads);
  const bool is_narrow = problem.dtype != DType::f32;
  auto [operands, bytes] = dnnl_convolution_needs(problem, threads);
  if (operands != problem.dtype) {
    for (const int64_t elements : problem.input_elements()) bytes += Scratch::bytes<float>(elements);
  }
  if (is_narrow && problem.has_bias) bytes += Scratch::bytes<float>(problem.shape.out_channels);
  if (is_narrow || problem.pass == ConvPass::weight_gradient)
    bytes += Scratch::bytes<float>(problem.result_elements());
  return bytes;
}

}  // namespace lockstep::cpu
#endif
