#pragma once

#include <lockstep/kernels/cuda/attention/problem.h>
#include <lockstep/kernels/cuda/launch.h>

// How our attention kernels find their rows, padded or packed, and share them out as tiles.
namespace lockstep::cuda {

/// One row of the batch without its padding, which is neither read nor written. Queries and keys count from
/// its start.
struct Sequence {
  /// The first key that a query sees, which never falls from one query to the next. A query beyond the length
  /// has the last one's.
  __device__ int first_key(int query) const {
    const int token = query < length ? query : length - 1;
    return problem.options.first_key(token, positions != nullptr ? positions[token] : token);
  }

  __device__ int last_key(int query) const { return problem.options.bidirectional ? length - 1 : query; }

  /// Where a head starts in lse.
  __device__ int64_t first_query(int head) const { return first_lse + int64_t{head} * problem.length; }

  /// Bit i says whether dropout keeps the weight of `query` on `key + i`. `key` starts a group.
  __device__ uint32_t kept(const DropoutCounters& counters, int head, int query, int key) const {
    const AttentionOptions& options = problem.options;
    return options.dropout.kept(counters, sample,
                                attention_group(options.first_head + head, query, key, problem.row_length()));
  }

  const AttentionProblem& problem;
  int64_t first_token;  ///< Among those of the whole batch.
  int length;
  int sample = 0;
  int64_t first_lse = 0;
  const int32_t* positions = nullptr;  ///< Its own. Null without documents.
};

/// The first index from `begin` on for which `holds` is false, or `end`.
template <class Predicate>
__device__ int partition_point(int begin, int end, Predicate holds) {
  while (begin < end) {
    const int middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

__device__ inline PackedRow packed_row(const AttentionProblem& problem, const PackedRow* table, int line) {
  return table[line].clamped(problem.length, problem.row_length());
}

/// A block's work: one head of a tile of tokens.
struct Assignment {
  __device__ bool is_empty() const { return first >= sequence.length; }

  Sequence sequence;
  int head;
  int first;
};

/// What a tile is made of. Under a causal mask late queries and early keys have the most work, and since
/// blocks start roughly in order, those come first.
enum class TileOf { queries, keys };

/// The blocks along x that assignment() expects.
inline unsigned assigned_blocks(const AttentionProblem& problem, int heads, int tile_tokens) {
  return static_cast<unsigned>(narrow<int>(problem.most_tiles(tile_tokens) * heads));
}

__device__ inline Assignment assignment(const AttentionProblem& problem, const AttentionTensors& tensors,
                                        int heads, int tile_tokens, TileOf kind) {
  const int block = static_cast<int>(kind == TileOf::keys ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  int tile = block / heads;
  int64_t batch_index = 0;
  PackedRow row;
  if (problem.options.packing.active()) {
    // Numbered so, each row has tiles enough before the next one's, and no sum over the table is needed.
    const auto row_at = [&](int line) { return packed_row(problem, tensors.packed_rows, line); };
    const auto first_tile = [&](int line) { return row_at(line).first / tile_tokens + line; };
    const auto has_begun = [&](int line) { return row_at(line).length > 0 && first_tile(line) <= tile; };
    const int line = partition_point(1, problem.packed_rows, has_begun) - 1;
    row = row_at(line);
    tile -= first_tile(line);
  } else {
    const int sample = tile % problem.batch;
    batch_index = sample;
    row = {0, unpadded_length(tensors.lengths, sample, problem.length), sample};
    tile /= problem.batch;
  }
  const int64_t first_token = batch_index * problem.length + row.first;
  return {{problem, first_token, row.length, row.sample,
           batch_index * problem.options.layout.heads * problem.length + row.first,
           tensors.positions != nullptr ? tensors.positions + first_token : nullptr},
          block % heads,
          tile >= 0 ? tile * tile_tokens : row.length};
}

}  // namespace lockstep::cuda
