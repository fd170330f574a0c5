#include <algorithm>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/cuda/attention/sdpa.h>

namespace lockstep::cuda {
namespace {

/// cuDNN pads a length to whole tiles, of this many tokens or fewer.
constexpr int64_t kSdpaTile = 128;

/// How many samples, and how many key and value heads of each, one call covers.
struct Extent {
  int samples, kv_heads;
};

int64_t heads_in(Extent extent, const HeadLayout& layout) {
  return int64_t{extent.samples} * extent.kv_heads * (layout.heads / layout.kv_heads);
}

size_t matrix_bytes(const AttentionProblem& problem, int64_t heads) {
  if (problem.compute_capability / 10 == 10) return 0;
  const int64_t padded = round_up(problem.length, kSdpaTile);
  return heads * padded * padded * sizeof(uint16_t);
}

/// The largest extent within the budget that divides the batch evenly, or else the smallest.
Extent choose_extent(const AttentionProblem& problem, size_t matrix_budget) {
  const HeadLayout& layout = problem.options.layout;
  std::vector<Extent> ascending;
  for (int kv_heads = 1; kv_heads < layout.kv_heads; ++kv_heads) ascending.push_back({1, kv_heads});
  for (int samples = 1; samples < problem.batch; ++samples) ascending.push_back({samples, layout.kv_heads});

  std::erase_if(ascending, [&](Extent extent) {
    const bool stats_stay_aligned =
        heads_in(extent, layout) * problem.length * sizeof(float) % kSdpaAlignment == 0;
    return problem.batch % extent.samples != 0 || layout.kv_heads % extent.kv_heads != 0 ||
           !stats_stay_aligned;
  });
  ascending.push_back({problem.batch, layout.kv_heads});
  return *std::partition_point(ascending.rbegin(), ascending.rend() - 1, [&](Extent extent) {
    return matrix_bytes(problem, heads_in(extent, layout)) > matrix_budget;
  });
}

/// An upper bound: only a GPU can say what a plan takes.
size_t sdpa_workspace_bytes(const AttentionProblem& problem, Direction direction, const SdpaView& q) {
  constexpr size_t kCountersAndPadding = size_t{1} << 20;
  const auto [samples, heads, length, head_dim] = q.dims;
  if (direction == Direction::forward) return kCountersAndPadding;

  // Each query has an FP32 sum of dout · out, and rows of dq, and of dk and dv before their heads are added.
  const int64_t floats_per_query = 1 + 3 * round_up(head_dim, 64);
  return kCountersAndPadding + matrix_bytes(problem, samples * heads) +
         Scratch::bytes<float>(samples * heads * round_up(length, kSdpaTile) * floats_per_query);
}

}  // namespace

size_t least_sdpa_matrix_bytes(const AttentionProblem& problem) {
  return matrix_bytes(problem, heads_in(choose_extent(problem, 0), problem.options.layout));
}

SdpaCalls sdpa_calls(const AttentionProblem& problem, Direction direction, size_t matrix_budget) {
  const auto [heads, kv_heads, head_dim] = problem.options.layout;
  const int group = heads / kv_heads;
  const int64_t length = problem.length;
  const int64_t packed_width = problem.options.layout.packed_width();
  const int64_t out_width = int64_t{heads} * head_dim;
  const Extent extent = direction == Direction::backward || problem.options.dropout.active()
                            ? choose_extent(problem, matrix_budget)
                            : Extent{problem.batch, kv_heads};
  const int64_t call_heads = int64_t{extent.kv_heads} * group;

  const auto view = [&](int64_t head_count, int64_t width) {
    return SdpaView{{extent.samples, head_count, length, head_dim}, {length * width, head_dim, width, 1}};
  };
  const SdpaView q = view(call_heads, packed_width);
  SdpaCalls calls{{.direction = direction,
                   .dtype = problem.dtype,
                   .q = q,
                   .kv = view(extent.kv_heads, packed_width),
                   .out = view(call_heads, out_width),
                   .stats = {{extent.samples, call_heads, length, 1}, {call_heads * length, length, 1, 1}},
                   .scale = problem.options.scale,
                   .dropout = problem.options.dropout.probability,
                   .window = problem.options.window < length ? problem.options.window : 0,
                   .causal = !problem.options.bidirectional,
                   .padded = problem.options.bidirectional,
                   .workspace_bytes = sdpa_workspace_bytes(problem, direction, q)}};

  for (int sample = 0; sample < problem.batch; sample += extent.samples) {
    const auto offset = [&](int64_t head, int64_t width) {
      return (sample * length * width + head * head_dim) * size_of(problem.dtype);
    };
    for (int kv_head = 0; kv_head < kv_heads; kv_head += extent.kv_heads) {
      const int head = kv_head * group;
      calls.slices.push_back({.sample = sample,
                              .head = head,
                              .q = offset(head, packed_width),
                              .k = offset(heads + kv_head, packed_width),
                              .v = offset(heads + kv_heads + kv_head, packed_width),
                              .out = offset(head, out_width),
                              .stats = (int64_t{sample} * heads + head) * length * sizeof(float)});
    }
  }
  return calls;
}

size_t cudnn_workspace_bytes(const AttentionProblem& problem, Direction direction) {
  if (attention_route(problem, direction).route != AttentionRoute::cudnn) return 0;
  return Scratch::bytes<SdpaSeed>(1) +
         Scratch::bytes<int32_t>(problem.options.bidirectional ? problem.batch : 0) +
         sdpa_calls(problem, direction).sdpa.workspace_bytes;
}

}  // namespace lockstep::cuda
