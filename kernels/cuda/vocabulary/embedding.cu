#include <utility>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

// The gradient needs no atomics because the tokens are first sorted by id. Each id then has one run of
// tokens, in their original order. Runs are cut into chunks, so that a common id is summed by many threads.
namespace lockstep::cuda {
namespace {

constexpr int64_t kEmbeddingChunk = EmbeddingBackward::kGpuChunk;

constexpr int64_t kNoRow = INT32_MAX;

/// The row of the table that holds this id.
__device__ int64_t find_row(int32_t id, VocabularyShard shard) {
  const int64_t row = int64_t{id} - shard.first;
  return row >= 0 && row < shard.count ? row : kNoRow;
}

// table [rows, width], ids [tokens] -> y [tokens, width], in packs.
// Accesses: reads 1, writes 1, narrow 1 (token ids and sort keys).
template <class P>
__global__ void gather_rows(const P* table, const int32_t* ids, P* y, int64_t tokens, int64_t width,
                            VocabularyShard shard) {
  const int64_t at = thread_index();
  if (at >= tokens * width) return;
  const int64_t row = find_row(ids[at / width], shard);
  P pack{};
  if (row != kNoRow) pack = table[row * width + at % width];
  y[at] = pack;
}

/// A token's row of the table above its position in the batch. No two are equal, so a key's place in a
/// sorted array is the count of smaller ones.
using Key = uint64_t;

__device__ Key make_key(int64_t row, int64_t token) {
  return static_cast<Key>(row << 32 | token);
}

__device__ int64_t row_of(Key key) {
  return static_cast<int64_t>(key >> 32);
}

__device__ int64_t token_of(Key key) {
  return static_cast<uint32_t>(key);
}

/// The first index from `begin` to `end` whose key is not below `key`, or `end`.
__device__ int64_t lower_bound(const Key* sorted, int64_t begin, int64_t end, Key key) {
  while (begin < end) {
    const int64_t middle = (begin + end) / 2;
    if (sorted[middle] < key) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

// ids [tokens] -> keys [tokens], sorted within each block's tile.
// Accesses: exempt (it sorts one key for each token).
__global__ void sort_tiles(const int32_t* ids, Key* keys, int64_t tokens, VocabularyShard shard) {
  const int64_t token = thread_index();
  const Key key = token < tokens ? make_key(find_row(ids[token], shard), token) : UINT64_MAX;
  auto* tile = shared_memory<Key>();
  tile[threadIdx.x] = key;
  __syncthreads();
  if (token >= tokens) return;
  int smaller = 0;
  for (unsigned other = 0; other < blockDim.x; ++other) smaller += tile[other] < key ? 1 : 0;
  keys[token - threadIdx.x + smaller] = key;
}

constexpr int kTilesMerged = 4;

// keys [tokens] in sorted tiles of `tile` -> merged [tokens] in sorted tiles kTilesMerged times as long.
// Accesses: exempt (it sorts one key for each token).
__global__ void merge_tiles(const Key* keys, Key* merged, int64_t tokens, int64_t tile) {
  const int64_t at = thread_index();
  if (at >= tokens) return;
  const Key key = keys[at];
  const int64_t first = at - at % (kTilesMerged * tile);
  int64_t place = first;
  for (int64_t begin = first; begin < first + kTilesMerged * tile; begin += tile) {
    place += lower_bound(keys, begin, std::min(begin + tile, tokens), key) - begin;
  }
  merged[place] = key;
}

// dy [tokens, width], sorted keys [tokens] -> table [rows, width], partials [chunks, width], in packs.
// A thread that is first of its run within its chunk sums one column of those tokens. The sum goes to the
// table if the run starts there, and to the chunk's partial row if it began in an earlier chunk.
// Accesses: reads 1, writes 1, narrow 8 (token ids and sort keys).
template <class P>
__global__ void sum_runs(const P* dy, const Key* keys, Floats<P>* table, Floats<P>* partials, int64_t tokens,
                         int64_t width) {
  const int64_t first = thread_index() / width;
  const int64_t column = thread_index() % width;
  if (first >= tokens) return;
  const int64_t row = row_of(keys[first]);
  const bool starts_run = first == 0 || row_of(keys[first - 1]) != row;
  if (row == kNoRow || (!starts_run && first % kEmbeddingChunk != 0)) return;

  const int64_t chunk = first / kEmbeddingChunk;
  const int64_t chunk_end = std::min((chunk + 1) * kEmbeddingChunk, tokens);
  const int64_t end = lower_bound(keys, first + 1, chunk_end, make_key(row + 1, 0));
  Floats<P> sum{};
#pragma unroll 4
  for (int64_t at = first; at < end; ++at) sum = sum + to_floats(dy[token_of(keys[at]) * width + column]);

  if (starts_run) {
    table[row * width + column] = table[row * width + column] + sum;
  } else {
    partials[chunk * width + column] = sum;
  }
}

// A thread takes one column of a chunk. If a run starts in that chunk and goes on past its end, the thread
// adds the partial rows of all the run's later chunks to the table.
// Accesses: reads 2, writes 1, narrow 4 (token ids and sort keys).
template <class F>
__global__ void add_partials(const F* partials, const Key* keys, F* table, int64_t tokens, int64_t width) {
  const int64_t chunk = thread_index() / width;
  const int64_t column = thread_index() % width;
  const int64_t chunk_end = (chunk + 1) * kEmbeddingChunk;
  if (chunk_end >= tokens) return;
  const int64_t row = row_of(keys[chunk_end - 1]);
  const bool began_earlier = chunk > 0 && row_of(keys[chunk * kEmbeddingChunk - 1]) == row;
  if (row == kNoRow || began_earlier || row_of(keys[chunk_end]) != row) return;

  const int64_t end = lower_bound(keys, chunk_end, tokens, make_key(row + 1, 0));
  F sum = table[row * width + column];
  for_strided<4>(partials + column, (chunk + 1) * width, ceil_div(end, kEmbeddingChunk) * width, width,
                 [&](F partial) { sum = sum + partial; });
  table[row * width + column] = sum;
}

/// Returns where the sorted keys will be.
const Key* sort_tokens(const int32_t* ids, int64_t tokens, VocabularyShard shard, Scratch& scratch,
                       cudaStream_t stream) {
  auto* keys = scratch.take<Key>(tokens);
  auto* merged = scratch.take<Key>(tokens);
  const Grid grid = one_thread_each(tokens);
  launch(sort_tiles, {grid.blocks, grid.threads, grid.threads.x * sizeof(Key)}, stream, ids, keys, tokens,
         shard);
  for (int64_t tile = grid.threads.x; tile < tokens; tile *= kTilesMerged) {
    launch(merge_tiles, grid, stream, keys, merged, tokens, tile);
    std::swap(keys, merged);
  }
  return keys;
}

Kernel make_embedding(const Embedding& op, const Signature& signature, Context& context) {
  return [shard = op.shard, y = signature.outputs[0], &context](const KernelArgs& args) {
    with_pack_type(y.dtype, y.columns(), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      launch(gather_rows<P>, one_thread_each(y.elements() / P::kSize), context.stream, args.in<P>(0),
             args.in<int32_t>(1), args.out<P>(0), y.rows(), y.columns() / P::kSize, shard);
    });
  };
}

Kernel make_embedding_backward(const EmbeddingBackward& op, const Signature& signature, Context& context) {
  const int64_t tokens = narrow<uint32_t>(signature.inputs[0].rows());  // as a Key holds it
  const int64_t chunks = ceil_div(tokens, kEmbeddingChunk);
  const size_t table_bytes = signature.outputs[0].bytes();
  const bool accumulates = signature.accumulates[0];
  return [=, shard = op.shard, dy = signature.inputs[0], &context](const KernelArgs& args) {
    if (!accumulates)
      check(cudaMemsetAsync(args.outputs[0], 0, table_bytes, context.stream), "cudaMemsetAsync");
    Scratch scratch(args.workspace);
    const Key* keys = sort_tokens(args.in<int32_t>(1), tokens, shard, scratch, context.stream);
    with_pack_type(dy.dtype, dy.columns(), {args.inputs[0], args.outputs[0]}, [&]<class P>(P) {
      const int64_t width = dy.columns() / P::kSize;
      auto* table = args.out<Floats<P>>(0);
      auto* partials = scratch.take<Floats<P>>(chunks * width);
      launch(sum_runs<P>, one_thread_each(tokens * width), context.stream, args.in<P>(0), keys, table,
             partials, tokens, width);
      launch(add_partials<Floats<P>>, one_thread_each(chunks * width), context.stream, partials, keys, table,
             tokens, width);
    });
  };
}

}  // namespace

void add_embedding_kernels(KernelTable<Context>& table) {
  table.add(make_embedding);
  table.add(make_embedding_backward);
}

}  // namespace lockstep::cuda
