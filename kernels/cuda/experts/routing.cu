#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/experts/routing.h>

namespace lockstep::cuda {
namespace {

struct OneWarp {
  template <class KeyOf>
  __device__ static uint64_t best(int begin, int end, const KeyOf& key_of) {
    uint64_t best = 0;
    for (int i = begin + static_cast<int>(threadIdx.x % kWarpSize); i < end; i += kWarpSize) {
      const uint64_t own = key_of(i);
      best = own > best ? own : best;
    }
#pragma unroll
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      const uint64_t other = __shfl_xor_sync(kAllLanes, best, distance);
      best = other > best ? other : best;
    }
    return best;
  }
  __device__ static bool leads() { return threadIdx.x % kWarpSize == 0; }
};

// Accesses: exempt (a token has few scores, which its warp reads many times).
__global__ void choose_top_k(TokenChoice choice, int64_t tokens, float* values, int32_t* indices) {
  const int64_t token = thread_index() / kWarpSize;
  if (token >= tokens) return;
  choice.scores += token * choice.experts;
  choice.choose<OneWarp>(values + token * choice.options.chosen, indices + token * choice.options.chosen);
}

Kernel make_top_k(const TopK& op, const Signature& signature, Context& context) {
  const int64_t tokens = signature.inputs[0].rows();
  const int experts = narrow<int>(signature.inputs[0].columns());
  return [=, options = op.options, stream = context.stream](const KernelArgs& args) {
    launch(choose_top_k, one_thread_each(tokens * kWarpSize), stream,
           {options, experts, args.in<float>(0), args.inputs.size() > 1 ? args.in<float>(1) : nullptr},
           tokens, args.out<float>(0), args.out<int32_t>(1));
  };
}

// Accesses: exempt (a token has few scores).
__global__ void scatter_top_k(const float* values, const int32_t* indices, int64_t tokens, int chosen,
                              int experts, float* scores) {
  const int64_t token = thread_index() / experts;
  if (token >= tokens) return;
  const auto expert = static_cast<int>(thread_index() % experts);
  float score = 0;
  for (int64_t at = token * chosen; at < (token + 1) * chosen; ++at)
    score = indices[at] == expert ? values[at] : score;
  scores[thread_index()] = score;
}

Kernel make_top_k_backward(const TopKBackward& op, const Signature& signature, Context& context) {
  return
      [experts = op.experts, choices = signature.inputs[1], stream = context.stream](const KernelArgs& args) {
        launch(scatter_top_k, one_thread_each(choices.rows() * experts), stream, args.in<float>(0),
               args.in<int32_t>(1), choices.rows(), narrow<int>(choices.columns()), narrow<int>(experts),
               args.out<float>(0));
      };
}

/// Counts in shared memory how often `expert_of(i)` is each expert, for the i of a range.
template <class ExpertOf>
__device__ int* count_experts(int experts, int64_t begin, int64_t end, ExpertOf expert_of) {
  auto* counts = shared_memory<int>();
  for (int expert = static_cast<int>(threadIdx.x); expert < experts; expert += static_cast<int>(blockDim.x))
    counts[expert] = 0;
  __syncthreads();
#pragma unroll 4
  for (int64_t i = begin + threadIdx.x; i < end; i += blockDim.x) {
    if (const int expert = expert_of(i); expert >= 0 && expert < experts) atomicAdd(&counts[expert], 1);
  }
  __syncthreads();
  return counts;
}

// Accesses: exempt (a token has few choices).
__global__ void count_in_samples(const int32_t* choices, const int32_t* targets, const PackedRow* rows,
                                 int tokens, int chosen, int experts, float* counts, int32_t* samples) {
  const auto sample = static_cast<int>(blockIdx.x);
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const CountedTokens own(rows, sample, static_cast<int>(gridDim.x), tokens);
  const int* found =
      count_experts(experts, int64_t{own.begin} * chosen, int64_t{own.end} * chosen,
                    [&](int64_t i) { return targets[static_cast<int>(i) / chosen] >= 0 ? choices[i] : -1; });
  for (int expert = thread; expert < experts; expert += threads)
    counts[int64_t{sample} * experts + expert] = static_cast<float>(found[expert]);
  for (int token = (sample == 0 ? 0 : own.begin) + thread; token < own.next; token += threads)
    samples[token] = token >= own.begin && token < own.end ? sample : -1;
}

Kernel make_count_choices(const CountChoices& op, const Signature& signature, Context& context) {
  const TensorSpec& choices = signature.inputs[0];
  const int64_t samples = signature.outputs[0].rows();
  const Grid grid{narrow<unsigned>(samples), block_threads(choices.elements() / samples, 1024),
                  op.experts * sizeof(int)};
  return [=, experts = op.experts, stream = context.stream](const KernelArgs& args) {
    launch(count_in_samples, grid, stream, args.in<int32_t>(0), args.in<int32_t>(1),
           args.inputs.size() > 2 ? args.in<PackedRow>(2) : nullptr, narrow<int>(choices.rows()),
           narrow<int>(choices.columns()), experts, args.out<float>(0), args.out<int32_t>(1));
  };
}

struct Sorting {
  __device__ int64_t begin() const { return blockIdx.x * SortChoices::kGpuSegment; }
  __device__ int64_t end() const { return min(begin() + SortChoices::kGpuSegment, int64_t{count}); }

  const int32_t* choices;
  int count, room;
  int first, experts;
  int32_t* segment_counts;  ///< [segments, experts]
};

// Accesses: exempt (a token has few choices).
__global__ void count_in_segments(Sorting sorting) {
  const int* found = count_experts(sorting.experts, sorting.begin(), sorting.end(),
                                   [&](int64_t i) { return sorting.choices[i] - sorting.first; });
  for (unsigned expert = threadIdx.x; static_cast<int>(expert) < sorting.experts; expert += blockDim.x)
    sorting.segment_counts[blockIdx.x * sorting.experts + expert] = found[expert];
}

/// The block finds where its segment's rows start, and its first warp then gives them out in order.
// Accesses: exempt (a token has few choices).
__global__ void place_choices(Sorting sorting, int32_t* offsets, int32_t* order, int32_t* places) {
  const int experts = sorting.experts;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  int* next = shared_memory<int>();
  int* totals = next + experts;
  for (int at = thread; at < 2 * experts; at += threads) next[at] = 0;
  __syncthreads();
#pragma unroll 4
  for (int at = thread; at < static_cast<int>(gridDim.x) * experts; at += threads) {
    const int count = sorting.segment_counts[at];
    atomicAdd(&totals[at % experts], count);
    if (at < static_cast<int>(blockIdx.x) * experts) atomicAdd(&next[at % experts], count);
  }
  __syncthreads();
  if (thread >= kWarpSize) return;

  int filled = 0;
  for (int expert = 0; expert < experts; ++expert) {
    if (expert % kWarpSize == thread) next[expert] += filled;
    filled += totals[expert];
    if (blockIdx.x == 0 && thread == 0) offsets[expert + 1] = filled;
  }
  if (blockIdx.x == 0 && thread == 0) offsets[0] = 0;
  for (int64_t first = sorting.begin(); first < sorting.end(); first += kWarpSize) {
    const int64_t i = first + thread;
    const int expert = i < sorting.end() ? sorting.choices[i] - sorting.first : -1;
    const bool is_own = expert >= 0 && expert < experts;
    const unsigned alike = __match_any_sync(kAllLanes, expert);
    __syncwarp();
    const int row = is_own ? next[expert] + __popc(alike & ((1U << thread) - 1)) : -1;
    __syncwarp();
    if (is_own && alike >> thread == 1) next[expert] = row + 1;
    if (is_own) order[row] = static_cast<int32_t>(i);
    if (i < sorting.end()) places[i] = row;
    if (i >= filled && i < sorting.room) order[i] = -1;
  }
}

Kernel make_sort_choices(const SortChoices& op, const Signature& signature, Context& context) {
  const int64_t count = signature.inputs[0].elements();
  const int64_t segments = ceil_div(count, SortChoices::kGpuSegment);
  const Grid grid{narrow<unsigned>(segments), block_threads(count), 2 * sizeof(int) * op.count};
  return [=, room = signature.outputs[1].elements(), stream = context.stream](const KernelArgs& args) {
    const Sorting sorting{args.in<int32_t>(0),
                          narrow<int>(count),
                          narrow<int>(room),
                          op.first,
                          op.count,
                          Scratch(args.workspace).take<int32_t>(segments * op.count)};
    launch(count_in_segments, grid, stream, sorting);
    launch(place_choices, grid, stream, sorting, args.out<int32_t>(0), args.out<int32_t>(1),
           args.out<int32_t>(2));
  };
}

}  // namespace

void add_routing_kernels(KernelTable<Context>& table) {
  table.add(make_top_k);
  table.add(make_top_k_backward);
  table.add(make_count_choices);
  table.add(make_sort_choices);
}

}  // namespace lockstep::cuda
