#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cuda/partials.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep::cuda {

size_t workspace_bytes(const MatMul& /*op*/, const Signature& signature) {
  // cuBLASLt keeps its tile counters and the FP32 partial results of a split product here.
  constexpr size_t kRecommendedForHopper = size_t{32} << 20;
  constexpr size_t kCounters = size_t{64} << 10;
  constexpr int64_t kSplits = 32;
  return std::min(kRecommendedForHopper,
                  kCounters + Scratch::bytes<float>(kSplits * signature.outputs[0].elements()));
}

size_t workspace_bytes(const ColumnSum& /*op*/, const Signature& signature) {
  const TensorSpec& x = signature.inputs[0];
  return Scratch::bytes<float>(column_sum_partials(x.rows()) * x.columns());
}

size_t workspace_bytes(const NormBackward& /*op*/, const Signature& signature) {
  const TensorSpec& dy = signature.inputs[0];
  const size_t vectors = signature.outputs.size() - 1;
  return vectors * Scratch::bytes<float>(max_norm_partials(dy.rows(), dy.columns()) * dy.columns());
}

size_t workspace_bytes(const HeadNormBackward& /*op*/, const Signature& signature) {
  const int64_t partials = head_norm_partials(signature.inputs[0].rows());
  return 2 * Scratch::bytes<float>(partials * signature.outputs[1].elements());
}

size_t workspace_bytes(const QuantizedProduct& /*op*/, const Signature& /*signature*/) {
  return 0;
}

size_t workspace_bytes(const EmbeddingBackward& /*op*/, const Signature& signature) {
  const TensorSpec& dy = signature.inputs[0];
  // The sort moves its keys back and forth between two arrays.
  return 2 * Scratch::bytes<uint64_t>(dy.rows()) +
         Scratch::bytes<float>(ceil_div(dy.rows(), kEmbeddingChunk) * dy.columns());
}

size_t workspace_bytes(const SumSquares& /*op*/, const Signature& signature) {
  return Scratch::bytes<float>(sum_squares_partials(signature.inputs[0].elements()));
}

}  // namespace lockstep::cuda
