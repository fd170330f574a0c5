#pragma once

#include <lockstep/kernels/ops/recurrent/scan.h>

namespace lockstep {

/// A row-major FP32 matrix in a scan's workspace, or its transpose.
struct ScanTile {
  LOCKSTEP_HOST_DEVICE float& operator()(int row, int column) const { return data[row * step + column]; }

  LOCKSTEP_HOST_DEVICE ScanTile transposed() const { return {data, columns, rows, step, true}; }
  LOCKSTEP_HOST_DEVICE ScanTile band(int first_column, int count) const {
    return {data + first_column, rows, count, step};
  }

  float* data;
  int rows, columns;
  int step;
  bool is_transposed = false;
};

/// How a scan lays out its workspace. A *lane* is one head of one row of the batch. It is cut into chunks of
/// tokens, and each of those has a record of tiles.
struct ScanMemory {
  static constexpr int kChunk = 64;
  static constexpr int kGpuTeams = 1024;

  ScanMemory(const ScanOptions& options, const TensorSpec& qkv, bool is_backward, const Target& target);

  /// Forward alone uses only the first of each kind.
  enum class ByKey { q, k, k_to_end, w, count };
  enum class ByValue { v, u, dout, du, count };
  enum class Square { decays, scores, inverse, count };
  enum class ByToken { decay, beta, from_start, count };

  LOCKSTEP_HOST_DEVICE int by_value_tiles() const {
    return is_backward ? static_cast<int>(ByValue::count) : 2;
  }
  LOCKSTEP_HOST_DEVICE int squares_start() const { return kChunk * (static_cast<int>(ByKey::count) * keys); }
  LOCKSTEP_HOST_DEVICE int by_value_start() const {
    return squares_start() +
           kChunk * (static_cast<int>(Square::count) * kChunk + static_cast<int>(ByToken::count));
  }
  LOCKSTEP_HOST_DEVICE int states_start() const {
    return by_value_start() + by_value_tiles() * kChunk * values;
  }
  LOCKSTEP_HOST_DEVICE int64_t record_floats() const {
    return states_start() + (is_backward ? 2 : 1) * keys * values;
  }

  /// The temporaries of a team: a tile by key, one by value, two squares, four vectors by token, and then
  /// `transposed_floats`.
  LOCKSTEP_HOST_DEVICE int64_t team_floats() const {
    return int64_t{kChunk} * (keys + values + 2 * kChunk + 4) + transposed_floats;
  }

  /// Each head's gradients of q and k, until its group's are added up.
  LOCKSTEP_HOST_DEVICE int64_t gradient_floats() const {
    return is_backward ? int64_t{lanes} * chunks * 2 * kChunk * keys : 0;
  }

  int64_t floats() const {
    return gradient_floats() + int64_t{held_lanes} * records * record_floats() + teams * team_floats();
  }

  bool is_backward;
  int length, chunks, lanes;
  int keys, values;       ///< A head's sizes, padded for the products.
  int transposed_floats;  ///< For a CPU's copy of an operand.
  int teams;              ///< Threads of a CPU, or blocks of a GPU.
  int held_lanes;         ///< A CPU's thread finishes one lane before the next. A GPU works on all at once.
  int records;            ///< Of a lane: one more than its chunks for the last state, or two that take turns.
};

}  // namespace lockstep
