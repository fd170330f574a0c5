#include <hwy/targets.h>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cpu/attention/blocks.h>
#include <lockstep/kernels/cpu/workspace.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep::cpu {

GemmOperand::GemmOperand(const TensorSpec& spec, bool walks_down, int64_t uses)
    : rows(spec.rows()), columns(spec.columns()), stride(columns) {
  // oneDNN often reads operands in place. If rows are a multiple of 512 bytes long, a column then falls into
  // a few sets of the first cache, which costs its AVX2 kernels up to a third of their speed. At 8 KiB the
  // same happens in the second, and halves the AVX-512 kernels' speed. A padded copy costs far less.
  static const bool kHasAvx512 = (hwy::SupportedTargets() & HWY_AVX3) != 0;
  const bool crowds_first_level =
      !kHasAvx512 && columns % 128 == 0 && uses >= 64 && spec.elements() <= 1 << 20;
  const bool crowds_second_level = columns % 2048 == 0 && uses >= 128 && spec.elements() <= 1 << 23;
  if (walks_down && (crowds_first_level || crowds_second_level)) stride += 16;
}
namespace {

size_t column_sum_bytes(const TensorSpec& x) {
  return Scratch::bytes<float>(SumParts::of_rows(x.rows()).count() * x.columns());
}

size_t gemm_bytes(MatMul::Sizes sizes, int threads) {
  return Scratch::bytes<float>(threads * GemmTiling(sizes).thread_floats());
}

}  // namespace

size_t workspace_bytes(const Attention& op, const Signature& signature, int threads) {
  const AttentionTiling tiling(op.options, signature.inputs);
  return AttentionRows::scratch_bytes(tiling) + Scratch::bytes<float>(threads * tiling.forward_floats());
}

size_t workspace_bytes(const AttentionBackward& op, const Signature& signature, int threads) {
  const AttentionTiling tiling(op.options, signature.inputs);
  return AttentionRows::scratch_bytes(tiling) + Scratch::bytes<float>(threads * tiling.backward_floats()) +
         Scratch::bytes<float>(tiling.gradient_sum_floats);
}

size_t workspace_bytes(const BatchedMatMul& op, const Signature& signature, int threads) {
  const MatMul::Sizes sizes = op.sizes(signature.inputs);
  return goes_to_onednn(signature) ? 0 : gemm_bytes(sizes, threads);
}

size_t workspace_bytes(const CachedAttention& op, const Signature& signature, int threads) {
  const CacheTiling tiling(op, signature.inputs[0]);
  return Scratch::bytes<float>(threads * tiling.thread_floats()) +
         Scratch::bytes<SpanSoftmax>(tiling.partials()) +
         Scratch::bytes<float>(tiling.partials() * tiling.padded_dim);
}

size_t workspace_bytes(const ColumnSum& /*op*/, const Signature& signature, int /*threads*/) {
  return column_sum_bytes(signature.inputs[0]);
}

size_t workspace_bytes(const EmbeddingBackward& /*op*/, const Signature& /*signature*/, int /*threads*/) {
  return 0;
}

size_t workspace_bytes(const HeadNormBackward& /*op*/, const Signature& signature, int /*threads*/) {
  const int64_t parts = SumParts::of_rows(signature.inputs[0].rows()).count();
  return 2 * Scratch::bytes<float>(parts * signature.outputs[1].elements());
}

size_t workspace_bytes(const MatMul& op, const Signature& signature, int threads) {
  const MatMul::Sizes sizes = op.sizes(signature.inputs);
  if (!goes_to_onednn(signature)) return gemm_bytes(sizes, threads);
  return Scratch::bytes<float>(GemmOperand::a(op, signature).copied_floats()) +
         Scratch::bytes<float>(GemmOperand::b(op, signature).copied_floats());
}

size_t workspace_bytes(const NormBackward& op, const Signature& signature, int /*threads*/) {
  return (op.sums_columns ? 3 : 2) * column_sum_bytes(signature.inputs[0]);
}

size_t workspace_bytes(const QuantizedProduct& /*op*/, const Signature& signature, int /*threads*/) {
  // x as FP32, and for each block of a row a vector, which is at most half as long.
  const TensorSpec& x = signature.inputs[0];
  return Scratch::bytes<float>(x.elements()) + Scratch::bytes<float>(x.columns() / 2);
}

size_t workspace_bytes(const SumSquares& /*op*/, const Signature& signature, int /*threads*/) {
  return Scratch::bytes<double>(SumParts::of_elements(signature.inputs[0].elements()).count());
}

}  // namespace lockstep::cpu
