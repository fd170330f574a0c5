#pragma once

#include <cstddef>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep::cuda {

enum class Direction { forward, backward };

/// What Attention and AttentionBackward know before they run.
struct AttentionProblem {
  AttentionProblem(const AttentionOptions& options, const TensorSpec& qkv,
                   int compute_capability = Target().compute_capability)
      : options(options),
        dtype(qkv.dtype),
        batch(narrow<int>(qkv.shape[0])),
        length(narrow<int>(qkv.shape[1])),
        compute_capability(compute_capability) {}

  AttentionProblem(const AttentionOptions& options, const Signature& signature, int compute_capability)
      : AttentionProblem(options, signature.inputs[0], compute_capability) {
    if (options.packing.active()) packed_rows = narrow<int>(signature.inputs.back().rows());
  }

  /// Of the padded batch, in which dropout counts.
  LOCKSTEP_HOST_DEVICE int row_length() const {
    return options.packing.active() ? options.packing.row_length : length;
  }

  /// How many tiles of `tokens` the rows can need, if each starts a new one.
  LOCKSTEP_HOST_DEVICE int64_t most_tiles(int tokens) const {
    if (options.packing.active()) return length / tokens + packed_rows;
    return int64_t{batch} * ((length + tokens - 1) / tokens);
  }

  /// The elements of lse.
  int64_t queries() const { return int64_t{batch} * options.layout.heads * length; }

  AttentionOptions options;
  DType dtype;
  int batch;
  int length;
  int compute_capability;
  int packed_rows = 0;  ///< The lines of their table.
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
  const PackedRow* packed_rows = nullptr;
};

}  // namespace lockstep::cuda
