#pragma once

#include <cstdint>

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/tensor_spec.h>

// A packed pass lays its rows end to end in one row of tokens, with no padding between them.
namespace lockstep {

/// One line of the table, int32 [rows, 3], that says where a pass's rows are. They are in order and do not
/// overlap. Lines that the pass does not use come last, and have no tokens.
struct PackedRow {
  static constexpr int64_t kWords = 3;

  static bool is_table(const TensorSpec& spec) {
    return spec.dtype == DType::i32 && spec.shape.size() == 2 && spec.columns() == kWords;
  }

  /// The part that lies within `tokens` and is no longer than `longest`, so that no kernel strays.
  LOCKSTEP_HOST_DEVICE PackedRow clamped(int32_t tokens, int32_t longest) const {
    const int32_t start = first < 0 ? 0 : first < tokens ? first : tokens;
    const int32_t room = tokens - start < longest ? tokens - start : longest;
    return {start, length < 0 ? 0 : length < room ? length : room, sample};
  }

  int32_t first;
  int32_t length;
  int32_t sample;  ///< Its row in the padded batch, counted from DropoutCounters::first_sample.
};

/// What is known of a packed pass's rows before it runs.
struct Packing {
  int32_t row_length = 0;  ///< Of the padded batch that it stands for, and so the longest. 0 if not packed.
  int32_t typical_length = 0;  ///< Of the row that the average token is in. Only estimates use it.

  LOCKSTEP_HOST_DEVICE bool active() const { return row_length > 0; }
};

}  // namespace lockstep
