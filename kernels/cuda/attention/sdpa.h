#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <lockstep/kernels/cuda/attention/problem.h>

// Attention as cuDNN's scaled dot-product attention (SDPA) sees it. Workspace sizes follow from this, so it
// needs no CUDA.
namespace lockstep::cuda {

/// What cuDNN assumes of every address.
constexpr size_t kSdpaAlignment = 16;

/// cuDNN's deterministic backward pass keeps a length-by-length matrix for every head that it is given,
/// except on sm_100. So it is given a few at a time: as many as fit in this, but at least those that share a
/// key and value head.
constexpr size_t kSdpaMatrixBudget = size_t{1} << 30;

/// Where even those need more than this, our own kernel is worth its lower speed.
constexpr size_t kSdpaMatrixLimit = size_t{4} << 30;

/// The matrices of the smallest call that the problem can be cut into.
size_t least_sdpa_matrix_bytes(const AttentionProblem& problem);

/// Sizes and strides in elements, in the order sample, head, token, column.
struct SdpaView {
  std::array<int64_t, 4> dims, strides;

  auto operator<=>(const SdpaView&) const = default;
};

/// All that a cuDNN plan depends on. A gradient has the view of its tensor.
struct Sdpa {
  Direction direction;
  DType dtype;
  SdpaView q, kv, out, stats;
  float scale;
  float dropout;
  int window;  ///< The left bound, which counts the query's own key. 0 for none.
  bool causal;
  /// Each sample has a length, which holds for its queries and its keys. So it is whenever attention is not
  /// causal: without lengths, sm_90 gives NaNs in dq for a length of 64 modulo 128.
  bool padded;
  size_t workspace_bytes;  ///< The most that the plan may use.

  auto operator<=>(const Sdpa&) const = default;
};

/// The part of the batch that one call covers.
struct SdpaSlice {
  int sample, head;            ///< Its first.
  size_t q, k, v, out, stats;  ///< Offsets in bytes: the first three into qkv or dqkv.
};

/// The seed and offset of cuDNN's dropout, in device memory.
struct SdpaSeed {
  alignas(kSdpaAlignment) uint64_t seed;
  alignas(kSdpaAlignment) uint64_t offset;
};

struct SdpaCalls {
  Sdpa sdpa;
  std::vector<SdpaSlice> slices;
};

/// With dropout both directions get the same slices, because cuDNN's masks depend on them.
SdpaCalls sdpa_calls(const AttentionProblem& problem, Direction direction,
                     size_t matrix_budget = kSdpaMatrixBudget);

}  // namespace lockstep::cuda
