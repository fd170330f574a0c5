#include <cmath>

#include <lockstep/kernels/cuda/attention/flash.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

// A block has one query head of one token. Its warps take the slot's pages in turn, each with an online
// softmax of its own, and merge their results in order at the end. Passes that hold prompts go to flash
// attention instead.
namespace lockstep::cuda {
namespace {

static_assert(CacheLayout::kPage == kWarpSize, "each lane takes one key of a page");

constexpr int kMostPageWarps = 16;
constexpr int kPagesForEachWarp = 4;  // at the least, in a full slot
constexpr int kElementsForEachLane = kMaxHeadDim / kWarpSize;

constexpr int64_t kFewestPromptTokens = 64;

template <class T>
struct CachedOperands {
  const T* qkv;
  const int32_t* slots;
  const int32_t* positions;
  T* out;
  T* cache;
  const float* sinks;  ///< May be null.
};

struct CachedAttentionMemory {
  float query[kMaxHeadDim];
  float weights[kMostPageWarps][kWarpSize];
  float maximum[kMostPageWarps];
  float total[kMostPageWarps];
  float out[kMostPageWarps][kMaxHeadDim];
};

/// A thread for each element of each token's keys, which also takes that of the values.
// Accesses: exempt (generation only: it scatters the new tokens' keys down a page's columns).
template <class T>
__global__ void store_in_cache(CacheLayout layout, CachedOperands<T> operands, int64_t tokens) {
  const auto [heads, kv_heads, head_dim] = layout.heads;
  const int width = kv_heads * head_dim;
  const int64_t token = thread_index() / width;
  if (token >= tokens) return;
  const int slot = operands.slots[token];
  const int position = operands.positions[token];
  if (!layout.holds(slot, position)) return;

  const int element = static_cast<int>(thread_index() % width);
  const int kv_head = element / head_dim;
  const int64_t at = element % head_dim;
  const T* key = operands.qkv + (token * (heads + 2 * kv_heads) + heads) * head_dim + element;
  operands.cache[layout.key(slot, kv_head, position) + at * CacheLayout::kPage] = key[0];
  operands.cache[layout.value(slot, kv_head, position) + at] = key[width];
}

template <class T>
__device__ float dot_with_cached_key(const float* query, const T* key, int head_dim) {
  float sum = 0;
#pragma unroll 16
  for (int64_t at = 0; at < head_dim; ++at) sum += query[at] * to_float(key[at * CacheLayout::kPage]);
  return sum;
}

/// Leaves this warp's softmax over its pages in shared memory. It reads no position that the token does not
/// see.
template <class T>
__device__ void attend_to_pages(CachedAttentionMemory& shared, const AttentionOptions& options,
                                const CacheLayout& layout, const T* cache, int slot, int kv_head,
                                int position) {
  const int head_dim = options.layout.head_dim;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int first_key = options.first_key(position, position);

  float maximum = Max::kIdentity;
  float total = 0;  // of this lane's keys
  float out[kElementsForEachLane] = {};
  for (int page = (first_key / kWarpSize + warp) * kWarpSize; page <= position;
       page += static_cast<int>(blockDim.x)) {
    const int begin = page < first_key ? first_key - page : 0;
    const int end = position - page < kWarpSize ? position - page + 1 : kWarpSize;
    const T* key = cache + layout.key(slot, kv_head, page + lane);
    const float score = begin <= lane && lane < end
                            ? options.scale * dot_with_cached_key(shared.query, key, head_dim)
                            : -INFINITY;
    const float grown = fmaxf(maximum, warp_reduce<Max>(score));
    const float shrink = __expf(maximum - grown);
    const float weight = __expf(score - grown);
    maximum = grown;
    total = total * shrink + weight;
    shared.weights[warp][lane] = weight;
    __syncwarp();

    const T* values = cache + layout.value(slot, kv_head, page);
#pragma unroll
    for (int i = 0; i < kElementsForEachLane; ++i) {
      const int at = i * kWarpSize + lane;
      if (at >= head_dim) continue;
      out[i] *= shrink;
#pragma unroll 8
      for (int64_t row = begin; row < end; ++row)
        out[i] += shared.weights[warp][row] * to_float(values[row * head_dim + at]);
    }
    __syncwarp();  // before the next page overwrites what a slower lane has yet to read
  }

  total = warp_reduce<Sum>(total);
  if (lane == 0) {
    shared.maximum[warp] = maximum;
    shared.total[warp] = total;
  }
#pragma unroll
  for (int i = 0; i < kElementsForEachLane; ++i) shared.out[warp][i * kWarpSize + lane] = out[i];
}

__device__ float merge_warps(const CachedAttentionMemory& shared, int at, float sink) {
  const int warps = static_cast<int>(blockDim.x) / kWarpSize;
  float maximum = Max::kIdentity;
  for (int warp = 0; warp < warps; ++warp) maximum = fmaxf(maximum, shared.maximum[warp]);
  float total = __expf(sink - maximum);
  float out = 0;
  for (int warp = 0; warp < warps; ++warp) {
    const float shrink = __expf(shared.maximum[warp] - maximum);
    total += shrink * shared.total[warp];
    out += shrink * shared.out[warp][at];
  }
  return out / total;
}

// Accesses: exempt (generation only: each lane has one key of a page, and a warp reads them side by side).
template <class T>
__global__ void __launch_bounds__(kMostPageWarps* kWarpSize)
    attend_to_cache(AttentionOptions options, CacheLayout layout, CachedOperands<T> operands) {
  auto& shared = *shared_memory<CachedAttentionMemory>();
  const auto [heads, kv_heads, head_dim] = options.layout;
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int64_t token = static_cast<int>(blockIdx.x) / heads;
  const int head = static_cast<int>(blockIdx.x) % heads;
  const int slot = operands.slots[token];
  const int position = operands.positions[token];
  T* out = operands.out + (token * heads + head) * head_dim;
  if (!layout.holds(slot, position)) {
    for (int at = thread; at < head_dim; at += threads) out[at] = from_float<T>(0);
    return;
  }

  const T* query = operands.qkv + (token * (heads + 2 * kv_heads) + head) * head_dim;
  for (int at = thread; at < head_dim; at += threads) shared.query[at] = to_float(query[at]);
  __syncthreads();
  attend_to_pages<T>(shared, options, layout, operands.cache, slot, head / (heads / kv_heads), position);
  __syncthreads();
  const float sink = operands.sinks != nullptr ? operands.sinks[head] : -INFINITY;
  for (int at = thread; at < head_dim; at += threads) out[at] = from_float<T>(merge_warps(shared, at, sink));
}

Kernel compile_cached_attention(const CachedAttention& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t tokens = signature.inputs[0].rows();
  const HeadLayout& heads = op.options.layout;
  const Grid storing = one_thread_each(tokens * heads.kv_heads * heads.head_dim);
  const Grid attending{static_cast<unsigned>(narrow<int>(tokens * heads.heads)),
                       block_threads(op.reach() / kPagesForEachWarp, kMostPageWarps * kWarpSize),
                       sizeof(CachedAttentionMemory)};
  // A pass that only decodes has a token for each slot, and so would use one row of each tile.
  const bool flash = tokens > op.cache.slots && tokens >= kFewestPromptTokens &&
                     flash_obstacle(op.options, dtype).empty() &&
                     context.routes.take(FastRoute::flash_attention);
  const AttentionProblem problem(op.options, signature, context.compute_capability);
  return [=, stream = context.stream](const KernelArgs& args) {
    with_element_type(dtype, [&]<class T>(T) {
      const CachedOperands<T> operands{
          args.in<T>(0),  args.in<int32_t>(1), args.in<int32_t>(2),
          args.out<T>(0), args.out<T>(1),      args.inputs.size() > 3 ? args.in<float>(3) : nullptr};
      launch(store_in_cache<T>, storing, stream, op.cache, operands, tokens);
      if (flash &&
          std::ranges::all_of(Addresses{operands.qkv, operands.out, operands.cache}, is_chunk_aligned)) {
        flash_prompt_attention(
            problem, op.cache,
            {operands.qkv, operands.slots, operands.positions, operands.out, operands.cache, operands.sinks},
            stream);
      } else {
        launch(attend_to_cache<T>, attending, stream, op.options, op.cache, operands);
      }
    });
  };
}

}  // namespace

void add_cached_attention_kernels(KernelTable<Context>& table) {
  table.add(compile_cached_attention);
}

}  // namespace lockstep::cuda
