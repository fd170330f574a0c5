#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/kernels/cuda/attention/problem.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

// Our own attention kernels on tensor cores. They take what flash_obstacle() does not object to, at addresses
// that are multiples of 16 bytes. Softmax weights and their gradients are rounded to the tensors' type.
namespace lockstep::cuda {

inline bool is_chunk_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

void flash_attention(const AttentionProblem& problem, const AttentionTensors& tensors, cudaStream_t stream);

/// `deltas` is scratch memory for a float per query.
void flash_attention_backward(const AttentionProblem& problem, const AttentionTensors& tensors, float* deltas,
                              cudaStream_t stream);

struct PromptTensors {
  const void* qkv;
  const int32_t* slots;
  const int32_t* positions;
  void* out;
  const void* cache;
  const float* sinks;  ///< May be null.
};

/// The attending half of CachedAttention: the tokens' keys and values must be in the cache.
void flash_prompt_attention(const AttentionProblem& problem, const CacheLayout& layout,
                            const PromptTensors& tensors, cudaStream_t stream);

}  // namespace lockstep::cuda
