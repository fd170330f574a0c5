#include <bit>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/reduction/column_sum.h>
#include <lockstep/kernels/ops/attention/head_norm.h>

namespace lockstep::cuda {
namespace {

constexpr int kHeadShare = kMaxHeadDim / kWarpSize;

/// One lane's share of a head. It is zero past the head's end.
using HeadShare = Pack<float, kHeadShare>;

/// The neighbouring lanes that hold one head: as few as can, so that each moves full packs.
struct HeadTeam {
  explicit HeadTeam(int size)
      : size(size),
        lanes(static_cast<int>(std::bit_ceil(static_cast<unsigned>(ceil_div(size, kHeadShare))))) {}

  __device__ int64_t index() const { return thread_index() / lanes; }
  __device__ int member() const { return static_cast<int>(threadIdx.x) & (lanes - 1); }

  /// Where in the head an element of this lane's share lies.
  template <class P>
  __device__ int place(int element) const {
    return (element / P::kSize * lanes + member()) * P::kSize + element % P::kSize;
  }

  template <class P>
  __device__ HeadShare read(const P* head) const {
    HeadShare share{};
#pragma unroll
    for (int first = 0; first < kHeadShare; first += P::kSize) {
      if (place<P>(first) >= size) continue;
      const Floats<P> values = to_floats(head[place<P>(first) / P::kSize]);
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) share[first + i] = values[i];
    }
    return share;
  }

  /// Past the head's end it holds the offset, which only ever multiplies zeros.
  template <class P>
  __device__ HeadShare read_gain(const P* gain, float offset) const {
    HeadShare share = read(gain);
#pragma unroll
    for (int i = 0; i < kHeadShare; ++i) share[i] += offset;
    return share;
  }

  template <class P>
  __device__ void write(P* head, HeadShare share) const {
#pragma unroll
    for (int first = 0; first < kHeadShare; first += P::kSize) {
      if (place<P>(first) >= size) continue;
      Floats<P> values;
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) values[i] = share[first + i];
      head[place<P>(first) / P::kSize] = from_floats<P>(values);
    }
  }

  __device__ float mean_product(HeadShare a, HeadShare b) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kHeadShare; ++i) sum += a[i] * b[i];
    // The warp's other teams may have gone another way.
    const unsigned team = kAllLanes >> (kWarpSize - lanes) << (threadIdx.x % kWarpSize - member());
    for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_xor_sync(team, sum, distance);
    return sum / static_cast<float>(size);
  }

  int size;
  int lanes;
};

// qkv, result [heads of all tokens, head_dim] in packs. A team takes a head.
// Accesses: reads 2, writes 1.
template <class P>
__global__ void head_norm(const P* qkv, const P* query_gain, const P* key_gain, P* result, int64_t all_heads,
                          HeadLayout layout, HeadTeam team, float epsilon, float gain_offset) {
  const int64_t index = team.index();
  if (index >= all_heads) return;
  const int64_t start = index * (team.size / P::kSize);
  const int64_t head = index % (layout.heads + 2 * layout.kv_heads);
  const bool is_value = head >= layout.heads + layout.kv_heads;
  if (is_value && result == qkv) return;

  HeadShare x = team.read(qkv + start);
  if (!is_value) {
    const HeadShare gain = team.read_gain(head < layout.heads ? query_gain : key_gain, gain_offset);
    const float inverse = rsqrtf(team.mean_product(x, x) + epsilon);
#pragma unroll
    for (int i = 0; i < kHeadShare; ++i) x[i] = x[i] * inverse * gain[i];
  }
  team.write(result + start, x);
}

/// With n the normalised head and g = dy · gain: dx = (g - n mean(g n)) / rms. Adds dy · n to `dgain`.
__device__ HeadShare head_gradient(HeadShare dy, HeadShare x, HeadShare gain, HeadShare& dgain, HeadTeam team,
                                   float epsilon) {
  const float inverse = rsqrtf(team.mean_product(x, x) + epsilon);
  HeadShare n, g;
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i) {
    n[i] = x[i] * inverse;
    g[i] = dy[i] * gain[i];
    dgain[i] += dy[i] * n[i];
  }
  const float mean_gn = team.mean_product(g, n);
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i) g[i] = (g[i] - n[i] * mean_gn) * inverse;
  return g;
}

// dy, qkv, dqkv [tokens, packed width] in packs -> also each gain's partials [gridDim.x, head_dim]. The
// grid's y is 0 for queries and 1 for keys, whose teams take the values along. A team takes a head at a time.
// Accesses: reads 3, writes 1, narrow 1 (a block's sums).
template <class P>
__global__ void head_norm_backward(const P* dy, const P* qkv, const P* query_gain, const P* key_gain, P* dqkv,
                                   float* query_partials, float* key_partials, int64_t tokens,
                                   HeadLayout layout, HeadTeam team, float epsilon, float gain_offset) {
  const bool of_keys = blockIdx.y == 1;
  const int size = layout.head_dim;
  const int64_t packs = size / P::kSize;
  const int heads = of_keys ? layout.kv_heads : layout.heads;
  const int first_head = of_keys ? layout.heads : 0;
  const HeadShare gain = team.read_gain(of_keys ? key_gain : query_gain, gain_offset);

  HeadShare dgain{};
  const int teams = kBlockThreads / team.lanes;
  for (int64_t index = team.index(); index < tokens * heads; index += int64_t{gridDim.x} * teams) {
    const int64_t start =
        (index / heads * (layout.heads + 2 * layout.kv_heads) + first_head + index % heads) * packs;
    team.write(dqkv + start,
               head_gradient(team.read(dy + start), team.read(qkv + start), gain, dgain, team, epsilon));
    const int64_t value = start + heads * packs;
    if (of_keys && dqkv != dy) team.write(dqkv + value, team.read(dy + value));
  }

  const int pitch = team.lanes * kHeadShare;
  auto* of_team = shared_memory<float>();  // [teams, pitch]
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i)
    of_team[threadIdx.x / team.lanes * pitch + team.place<P>(i)] = dgain[i];
  __syncthreads();
  static_assert(kMaxHeadDim <= kBlockThreads);
  const auto element = static_cast<int>(threadIdx.x);
  if (element >= size) return;
  float total = 0;
  for (int i = 0; i < teams; ++i) total += of_team[i * pitch + element];
  (of_keys ? key_partials : query_partials)[int64_t{blockIdx.x} * size + element] = total;
}

Kernel make_head_norm(const HeadNorm& op, const Signature& signature, Context& context) {
  const int64_t all_heads = signature.inputs[0].elements() / op.layout.head_dim;
  return [op, all_heads, dtype = signature.inputs[0].dtype, &context](const KernelArgs& args) {
    with_pack_type(dtype, op.layout.head_dim,
                   {args.inputs[0], args.inputs[1], args.inputs[2], args.outputs[0]}, [&]<class P>(P) {
                     const HeadTeam team(op.layout.head_dim);
                     launch(head_norm<P>, one_thread_each(all_heads * team.lanes), context.stream,
                            args.in<P>(0), args.in<P>(1), args.in<P>(2), args.out<P>(0), all_heads, op.layout,
                            team, op.epsilon, op.gain_offset);
                   });
  };
}

Kernel make_head_norm_backward(const HeadNormBackward& op, const Signature& signature, Context& context) {
  const int64_t tokens = signature.inputs[0].rows();
  const int64_t size = op.layout.head_dim;
  const int64_t partials = HeadNormBackward::gpu_partials(tokens);
  const Grid grid{{narrow<unsigned>(partials), 2}, kBlockThreads, kBlockThreads * sizeof(HeadShare)};
  return [=, dtype = signature.inputs[0].dtype, accumulates = signature.accumulates,
          &context](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    auto* of_queries = scratch.take<float>(partials * size);
    auto* of_keys = scratch.take<float>(partials * size);
    const Addresses operands{args.inputs[0], args.inputs[1], args.inputs[2], args.inputs[3], args.outputs[0]};
    with_pack_type(dtype, size, operands, [&]<class P>(P) {
      launch(head_norm_backward<P>, grid, context.stream, args.in<P>(0), args.in<P>(1), args.in<P>(2),
             args.in<P>(3), args.out<P>(0), of_queries, of_keys, tokens, op.layout,
             HeadTeam(op.layout.head_dim), op.epsilon, op.gain_offset);
    });
    sum_partials(of_queries, partials, size, args.out<float>(1), accumulates[1], context.stream);
    sum_partials(of_keys, partials, size, args.out<float>(2), accumulates[2], context.stream);
  };
}

}  // namespace

void add_head_norm_kernels(KernelTable<Context>& table) {
  table.add(make_head_norm);
  table.add(make_head_norm_backward);
}

}  // namespace lockstep::cuda
