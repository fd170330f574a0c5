#include <lockstep/core/scratch.h>
#include <lockstep/kernels/cpu/workspace.h>
#include <lockstep/kernels/norm.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep::cpu {
namespace {

size_t column_sum_bytes(const TensorSpec& x) {
  return Scratch::bytes<float>(SumParts::of_rows(x.rows()).count() * x.columns());
}

}  // namespace

size_t workspace_bytes(const Attention& op, const Signature& signature, int threads) {
  const AttentionTiling tiling(op.options.layout, signature.inputs[0]);
  return Scratch::bytes<float>(threads * tiling.forward_floats());
}

size_t workspace_bytes(const AttentionBackward& op, const Signature& signature, int threads) {
  const AttentionTiling tiling(op.options.layout, signature.inputs[0]);
  return Scratch::bytes<float>(threads * tiling.backward_floats()) +
         Scratch::bytes<float>(tiling.key_gradient_floats(threads));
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

size_t workspace_bytes(const MatMul& op, const Signature& signature, int /*threads*/) {
  return Scratch::bytes<float>(GemmOperand::a(op, signature).copied_floats()) +
         Scratch::bytes<float>(GemmOperand::b(op, signature).copied_floats()) +
         Scratch::bytes<float>(op.result == DType::f32 ? 0 : signature.outputs[0].elements());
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
