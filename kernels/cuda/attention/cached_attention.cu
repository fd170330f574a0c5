#include <cmath>

#include <lockstep/kernels/cuda/attention/flash.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

// A block has one token, one key/value head and a span of its pages. It brings each page into shared memory
// once, for a warp for each query head. A second kernel merges the spans in order. Passes that hold prompts
// go to flash attention if they can.
namespace lockstep::cuda {
namespace {

static_assert(CacheLayout::kPage == kWarpSize, "each lane takes one key of a page");

constexpr int kFewestWarps = 4;  // to load a page
constexpr int kMostHeadsInBlock = 8;
constexpr int kElementsForEachLane = kMaxHeadDim / kWarpSize;

template <class T>
struct CachedOperands {
  const T* qkv;
  const int32_t* slots;
  const int32_t* positions;
  T* out;
  T* cache;
  const float* sinks;  ///< May be null.
  float* spans;        ///< [tokens, heads, splits, the maximum, the total and the head's sums]
};

/// A page of keys and one of values follow it.
struct CachedAttentionMemory {
  float query[kMostHeadsInBlock][kMaxHeadDim];
  float weights[kMostHeadsInBlock][kWarpSize];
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

/// The keys that a token sees.
struct SeenKeys {
  __device__ SeenKeys(const AttentionOptions& options, int position)
      : first(options.first_key(position, position)),
        last(position),
        spans(last / kWarpSize - first / kWarpSize + 1) {}

  __device__ int start_of(int span) const { return (first / kWarpSize + span * spans.length) * kWarpSize; }

  int first, last;
  PageSpans spans;
};

/// An online softmax, with some elements of its weighted sum of values.
template <int kElements>
struct RunningSoftmax {
  __device__ void absorb(const RunningSoftmax& other) {
    const float grown = fmaxf(maximum, other.maximum);
    const float own_share = __expf(maximum - grown);
    const float share = __expf(other.maximum - grown);
    maximum = grown;
    total = fmaf(other.total, share, total * own_share);
#pragma unroll
    for (int i = 0; i < kElements; ++i) sums[i] = fmaf(other.sums[i], share, sums[i] * own_share);
  }

  __device__ float result(int i, const float* sinks, int head) const {
    const float sink = __expf((sinks != nullptr ? sinks[head] : -INFINITY) - maximum);
    return sums[i] / fmaf(1, sink, total);
  }

  float maximum = Max::kIdentity;
  float total = 0;
  float sums[kElements] = {};
};

using LaneSoftmax = RunningSoftmax<kElementsForEachLane>;

/// Copies a page of keys, and then one of values, to `to`.
template <class P>
__device__ void stage_pages(const P* keys, const P* values, P* to, int packs) {
  constexpr int kInFlight = 4;
  const auto threads = static_cast<int>(blockDim.x);
#pragma unroll 1
  for (int first = static_cast<int>(threadIdx.x); first < packs; first += kInFlight * threads) {
    P loaded[kInFlight][2] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * threads >= packs) continue;
      loaded[i][0] = keys[first + i * threads];
      loaded[i][1] = values[first + i * threads];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * threads >= packs) continue;
      to[first + i * threads] = loaded[i][0];
      to[packs + first + i * threads] = loaded[i][1];
    }
  }
}

/// A warp's softmax over the keys `begin` to `end - 1` of a staged page. The others may hold anything.
template <class T>
__device__ LaneSoftmax attend_to_page(const float* query, float* weights, const T* page, int head_dim,
                                      float scale, int begin, int end) {
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  float dot = 0;
#pragma unroll 16
  for (int at = 0; at < head_dim; ++at) dot += query[at] * to_float(page[at * kWarpSize + lane]);
  const float score = begin <= lane && lane < end ? scale * dot : -INFINITY;
  LaneSoftmax softmax{.maximum = fmaxf(Max::kIdentity, warp_reduce<Max>(score))};
  weights[lane] = __expf(score - softmax.maximum);
  softmax.total = warp_reduce<Sum>(weights[lane]);
  __syncwarp();

  const T* values = page + kWarpSize * head_dim;
#pragma unroll
  for (int i = 0; i < kElementsForEachLane; ++i) {
    const int at = i * kWarpSize + lane;
    if (at >= head_dim) continue;
#pragma unroll 8
    for (int row = begin; row < end; ++row)
      softmax.sums[i] += weights[row] * to_float(values[row * head_dim + at]);
  }
  return softmax;
}

/// The grid is [tokens · key/value heads, splits, blocks for a group of heads]. With one split, a block takes
/// all spans, and merges them as merge_spans would.
// Accesses: exempt (generation only: a block moves whole pages, and a few numbers for each head).
template <class P, class T = typename P::Element>
__global__ void __launch_bounds__(kMostHeadsInBlock* kWarpSize, 2)
    attend_to_cache(AttentionOptions options, CacheLayout layout, CachedOperands<T> operands) {
  auto& shared = *shared_memory<CachedAttentionMemory>();
  auto* page = reinterpret_cast<P*>(&shared + 1);
  const auto [heads, kv_heads, head_dim] = options.layout;
  const int warp = static_cast<int>(threadIdx.x) / kWarpSize;
  const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
  const int64_t token = static_cast<int>(blockIdx.x) / kv_heads;
  const int kv_head = static_cast<int>(blockIdx.x) % kv_heads;
  const int in_group = static_cast<int>(blockIdx.z) * kMostHeadsInBlock + warp;
  const bool has_head = in_group < heads / kv_heads;
  const int head = kv_head * (heads / kv_heads) + in_group;
  const int slot = operands.slots[token];
  const bool is_token = layout.holds(slot, operands.positions[token]);
  const SeenKeys seen(options, is_token ? operands.positions[token] : 0);
  const auto split = static_cast<int>(blockIdx.y);
  const bool is_whole = gridDim.y == 1;
  if (!is_whole && (!is_token || split >= seen.spans.count)) return;

  const T* query = operands.qkv + (token * (heads + 2 * kv_heads) + head) * head_dim;
  for (int at = lane; is_token && has_head && at < head_dim; at += kWarpSize)
    shared.query[warp][at] = to_float(query[at]);
  LaneSoftmax whole;
  LaneSoftmax own;
  for (int span = split; is_token && span < (is_whole ? seen.spans.count : split + 1); ++span) {
    own = {};
    for (int start = seen.start_of(span); start <= seen.last && start < seen.start_of(span + 1);
         start += kWarpSize) {
      __syncthreads();  // the page before has been used
      stage_pages(reinterpret_cast<const P*>(operands.cache + layout.key(slot, kv_head, start)),
                  reinterpret_cast<const P*>(operands.cache + layout.value(slot, kv_head, start)), page,
                  kWarpSize * head_dim / P::kSize);
      __syncthreads();
      if (!has_head) continue;
      own.absorb(attend_to_page(shared.query[warp], shared.weights[warp], reinterpret_cast<const T*>(page),
                                head_dim, options.scale, start < seen.first ? seen.first - start : 0,
                                seen.last - start < kWarpSize ? seen.last - start + 1 : kWarpSize));
    }
    whole.absorb(own);
  }
  if (!has_head) return;

  const int64_t row = token * heads + head;
  float* kept = is_whole ? nullptr : operands.spans + (row * gridDim.y + split) * (head_dim + 2);
  if (!is_whole && lane < 2) kept[lane] = lane == 0 ? own.maximum : own.total;
#pragma unroll
  for (int i = 0; i < kElementsForEachLane; ++i) {
    const int at = i * kWarpSize + lane;
    if (at >= head_dim) continue;
    if (is_whole) {
      operands.out[row * head_dim + at] = from_float<T>(is_token ? whole.result(i, operands.sinks, head) : 0);
    } else {
      kept[2 + at] = own.sums[i];
    }
  }
}

/// A block for each head of each token, and a thread for each of its elements.
// Accesses: exempt (generation only: it moves a few numbers for each span).
template <class T>
__global__ void merge_spans(AttentionOptions options, CacheLayout layout, CachedOperands<T> operands,
                            int splits) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const int64_t row = blockIdx.x;
  const auto at = static_cast<int>(threadIdx.x);
  if (at >= head_dim) return;
  const int position = operands.positions[row / heads];
  const bool is_token = layout.holds(operands.slots[row / heads], position);
  const int spans = is_token ? SeenKeys(options, position).spans.count : 0;
  RunningSoftmax<1> whole;
#pragma unroll 8
  for (int span = 0; span < spans; ++span) {
    const float* kept = operands.spans + (row * splits + span) * (head_dim + 2);
    whole.absorb({kept[0], kept[1], {kept[2 + at]}});
  }
  operands.out[row * head_dim + at] =
      from_float<T>(is_token ? whole.result(0, operands.sinks, static_cast<int>(row % heads)) : 0);
}

template <class T>
void decode(const CachedAttention& op, int64_t tokens, const CachedOperands<T>& operands,
            cudaStream_t stream) {
  const auto [heads, kv_heads, head_dim] = op.options.layout;
  const int splits = op.gpu_splits(tokens);
  const int group = heads / kv_heads;
  const Grid grid{{narrow<unsigned>(tokens * kv_heads), narrow<unsigned>(splits),
                   narrow<unsigned>(ceil_div(group, kMostHeadsInBlock))},
                  narrow<unsigned>(std::clamp(group, kFewestWarps, kMostHeadsInBlock) * kWarpSize),
                  sizeof(CachedAttentionMemory) + sizeof(T) * 2 * CacheLayout::kPage * head_dim};
  with_pack_type<T>(CacheLayout::kPage, {operands.cache}, [&]<class P>(P) {
    launch(attend_to_cache<P>, grid, stream, op.options, op.cache, operands);
  });
  if (splits == 1) return;
  launch(merge_spans<T>, {narrow<unsigned>(tokens * heads), block_threads(head_dim, kMaxHeadDim)}, stream,
         op.options, op.cache, operands, splits);
}

Kernel compile_cached_attention(const CachedAttention& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t tokens = signature.inputs[0].rows();
  const HeadLayout& heads = op.options.layout;
  const Grid storing = one_thread_each(tokens * heads.kv_heads * heads.head_dim);
  // A pass that only decodes has a token for each slot, and so would use one row of each tile.
  const bool flash = op.holds_prompts(tokens) && flash_obstacle(op.options, dtype).empty() &&
                     context.routes.take(FastRoute::flash_attention);
  const AttentionProblem problem(op.options, signature, context.compute_capability);
  return [=, stream = context.stream](const KernelArgs& args) {
    with_element_type(dtype, [&]<class T>(T) {
      const CachedOperands<T> operands{args.in<T>(0),
                                       args.in<int32_t>(1),
                                       args.in<int32_t>(2),
                                       args.out<T>(0),
                                       args.out<T>(1),
                                       args.inputs.size() > 3 ? args.in<float>(3) : nullptr,
                                       reinterpret_cast<float*>(args.workspace.data())};
      launch(store_in_cache<T>, storing, stream, op.cache, operands, tokens);
      if (flash &&
          std::ranges::all_of(Addresses{operands.qkv, operands.out, operands.cache}, is_chunk_aligned)) {
        flash_prompt_attention(
            problem, op.cache,
            {operands.qkv, operands.slots, operands.positions, operands.out, operands.cache, operands.sinks},
            stream);
      } else {
        decode(op, tokens, operands, stream);
      }
    });
  };
}

}  // namespace

void add_cached_attention_kernels(KernelTable<Context>& table) {
  table.add(compile_cached_attention);
}

}  // namespace lockstep::cuda
