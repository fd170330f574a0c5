#pragma once

#include <lockstep/core/graph/op.h>
#include <lockstep/core/graph/scratch.h>

// The scratch memory of each op that needs some. Both back ends' rules are plain C++ and part of every
// build, so that a job for GPUs can be planned where there is no CUDA.
namespace lockstep {

struct Attention;
struct AttentionBackward;
struct BatchedMatMul;
struct CachedAttention;
struct ColumnSum;
struct EmbeddingBackward;
struct HeadNormBackward;
struct MatMul;
struct NormBackward;
struct QuantizedProduct;
struct SumSquares;

namespace cpu {
size_t workspace_bytes(const Attention& op, const Signature& signature, int threads);
size_t workspace_bytes(const AttentionBackward& op, const Signature& signature, int threads);
size_t workspace_bytes(const BatchedMatMul& op, const Signature& signature, int threads);
size_t workspace_bytes(const CachedAttention& op, const Signature& signature, int threads);
size_t workspace_bytes(const ColumnSum& op, const Signature& signature, int threads);
size_t workspace_bytes(const EmbeddingBackward& op, const Signature& signature, int threads);
size_t workspace_bytes(const HeadNormBackward& op, const Signature& signature, int threads);
size_t workspace_bytes(const MatMul& op, const Signature& signature, int threads);
size_t workspace_bytes(const NormBackward& op, const Signature& signature, int threads);
size_t workspace_bytes(const QuantizedProduct& op, const Signature& signature, int threads);
size_t workspace_bytes(const SumSquares& op, const Signature& signature, int threads);
}  // namespace cpu

namespace cuda {
size_t workspace_bytes(const Attention& op, const Signature& signature, int compute_capability);
size_t workspace_bytes(const AttentionBackward& op, const Signature& signature, int compute_capability);
size_t workspace_bytes(const CachedAttention& op, const Signature& signature);
size_t workspace_bytes(const ColumnSum& op, const Signature& signature);
size_t workspace_bytes(const EmbeddingBackward& op, const Signature& signature);
size_t workspace_bytes(const HeadNormBackward& op, const Signature& signature);
size_t workspace_bytes(const MatMul& op, const Signature& signature);
size_t workspace_bytes(const NormBackward& op, const Signature& signature);
size_t workspace_bytes(const QuantizedProduct& op, const Signature& signature);
size_t workspace_bytes(const SumSquares& op, const Signature& signature);
}  // namespace cuda

template <class SomeOp>
size_t workspace_on(const Target& target, const SomeOp& op, const Signature& signature) {
  if (target.kind == DeviceKind::cpu) return cpu::workspace_bytes(op, signature, target.threads);
  if constexpr (requires { cuda::workspace_bytes(op, signature); }) {
    return cuda::workspace_bytes(op, signature);
  } else {
    return cuda::workspace_bytes(op, signature, target.compute_capability);
  }
}

}  // namespace lockstep
