#pragma once

#include <cstddef>

#include <lockstep/core/arithmetic.h>
#include <lockstep/kernels/attention.h>

namespace lockstep::cuda {

enum class Direction { forward, backward };

/// What Attention and AttentionBackward know before they run.
struct AttentionProblem {
  AttentionProblem(const AttentionOptions& options, const TensorSpec& qkv)
      : options(options),
        dtype(qkv.dtype),
        batch(narrow<int>(qkv.shape[0])),
        length(narrow<int>(qkv.shape[1])) {}

  /// cuDNN has no FP32 attention, and its dropout masks are not ours. It takes documents only as a ragged
  /// batch, for which not every GPU has a deterministic backward pass.
  bool is_for_cudnn() const {
    return dtype != DType::f32 && !options.in_documents &&
           (!options.dropout.active() || options.vendor_dropout);
  }

  /// The elements of lse.
  int64_t queries() const { return int64_t{batch} * options.layout.heads * length; }

  AttentionOptions options;
  DType dtype;
  int batch;
  int length;
};

/// The operands of one call. The backward pass only reads `out` and `lse`.
struct AttentionTensors {
  const void* qkv = nullptr;
  void* out = nullptr;
  float* lse = nullptr;
  const void* dout = nullptr;
  void* dqkv = nullptr;
  const DropoutCounters* counters = nullptr;
  const int32_t* positions = nullptr;
  const int32_t* lengths = nullptr;
};

}  // namespace lockstep::cuda
