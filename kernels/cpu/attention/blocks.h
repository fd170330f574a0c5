#pragma once

#include <span>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cpu/attention/tiling.h>

// How one call of attention is cut into tasks. The cuts follow each row's own length, and not the number of
// threads or the other rows, so neither of those changes a result.
namespace lockstep::cpu {

/// Tokens that follow each other, counted through the whole batch.
struct TokenRun {
  int64_t end() const { return first + length; }

  int64_t first;
  int64_t length;
};

/// Up to AttentionTiling::kBlock tokens of one row.
struct AttentionBlock {
  static constexpr int64_t kSize = AttentionTiling::kBlock;

  int64_t first() const { return index * kSize; }  ///< Counted from the row's start.
  int64_t end() const { return std::min(first() + kSize, row.length); }
  int64_t blocks_in_row() const { return ceil_div(row.length, kSize); }
  AttentionBlock sibling(int64_t other) const { return {row, sample, other}; }

  TokenRun row;  ///< Without its padding.
  int64_t sample;
  int64_t index;
};

/// What a call's optional inputs say of its rows.
struct AttentionRows {
  static size_t scratch_bytes(const AttentionTiling& tiling);

  /// The optional inputs start at `first_optional`.
  AttentionRows(const AttentionOptions& options, const AttentionTiling& tiling, const KernelArgs& args,
                size_t first_optional, Scratch& scratch);

  const DropoutCounters* counters = nullptr;  ///< Null without dropout.
  const int32_t* positions = nullptr;         ///< Null without documents.
  std::span<AttentionBlock> blocks;           ///< The longest rows' come first, and a row's last one first.
  std::span<TokenRun> padding;
};

}  // namespace lockstep::cpu
