#include <lockstep/kernels/cuda/column_sum.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/cuda/kernels.h>
#include <lockstep/kernels/cuda/partials.h>
#include <lockstep/kernels/head_norm.h>

namespace lockstep::cuda {
namespace {

constexpr int kHeadWarps = kBlockThreads / kWarpSize;
constexpr int kHeadShare = kMaxHeadDim / kWarpSize;

/// One lane's share of a head that a warp holds. It is zero past the head's end.
using HeadShare = Pack<float, kHeadShare>;

/// Packs of four elements at most, so that a head of 128 keeps every lane busy.
template <class P>
using HeadPack = Pack<typename P::Element, std::min(P::kSize, 4)>;

/// Where in the head an element of this lane's share lies.
template <class P>
__device__ int place_in_head(int element) {
  const int lane = static_cast<int>(threadIdx.x % kWarpSize);
  return (element / P::kSize * kWarpSize + lane) * P::kSize + element % P::kSize;
}

template <class P>
__device__ HeadShare read_head(const P* head, int size) {
  HeadShare share{};
#pragma unroll
  for (int first = 0; first < kHeadShare; first += P::kSize) {
    if (place_in_head<P>(first) >= size) continue;
    const Floats<P> values = to_floats(head[place_in_head<P>(first) / P::kSize]);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) share[first + i] = values[i];
  }
  return share;
}

template <class P>
__device__ void write_head(P* head, int size, HeadShare share) {
#pragma unroll
  for (int first = 0; first < kHeadShare; first += P::kSize) {
    if (place_in_head<P>(first) >= size) continue;
    Floats<P> values;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) values[i] = share[first + i];
    head[place_in_head<P>(first) / P::kSize] = from_floats<P>(values);
  }
}

__device__ float mean_product(HeadShare a, HeadShare b, int size) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i) sum += a[i] * b[i];
  return warp_reduce<Sum>(sum) / static_cast<float>(size);
}

// qkv, result [heads of all tokens, head_dim] in packs. A warp takes a head.
template <class P>
__global__ void head_norm(const P* qkv, const P* query_gain, const P* key_gain, P* result, int64_t all_heads,
                          HeadLayout layout, float epsilon) {
  const int64_t index = thread_index() / kWarpSize;
  if (index >= all_heads) return;
  const int size = layout.head_dim;
  const int64_t start = index * (size / P::kSize);
  const int64_t head = index % (layout.heads + 2 * layout.kv_heads);
  const bool is_value = head >= layout.heads + layout.kv_heads;
  if (is_value && result == qkv) return;

  HeadShare x = read_head(qkv + start, size);
  if (!is_value) {
    const HeadShare gain = read_head(head < layout.heads ? query_gain : key_gain, size);
    const float inverse = rsqrtf(mean_product(x, x, size) + epsilon);
#pragma unroll
    for (int i = 0; i < kHeadShare; ++i) x[i] = x[i] * inverse * gain[i];
  }
  write_head(result + start, size, x);
}

/// With n the normalised head and g = dy · gain: dx = (g - n mean(g n)) / rms. Adds dy · n to `dgain`.
__device__ HeadShare head_gradient(HeadShare dy, HeadShare x, HeadShare gain, HeadShare& dgain, int size,
                                   float epsilon) {
  const float inverse = rsqrtf(mean_product(x, x, size) + epsilon);
  HeadShare n, g;
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i) {
    n[i] = x[i] * inverse;
    g[i] = dy[i] * gain[i];
    dgain[i] += dy[i] * n[i];
  }
  const float mean_gn = mean_product(g, n, size);
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i) g[i] = (g[i] - n[i] * mean_gn) * inverse;
  return g;
}

// dy, qkv, dqkv [tokens, packed width] in packs -> also each gain's partials [gridDim.x, head_dim]. The
// grid's y is 0 for queries and 1 for keys, whose warps take the values along. A warp takes a head at a time.
template <class P>
__global__ void head_norm_backward(const P* dy, const P* qkv, const P* query_gain, const P* key_gain, P* dqkv,
                                   float* query_partials, float* key_partials, int64_t tokens,
                                   HeadLayout layout, float epsilon) {
  const bool of_keys = blockIdx.y == 1;
  const int size = layout.head_dim;
  const int64_t packs = size / P::kSize;
  const int heads = of_keys ? layout.kv_heads : layout.heads;
  const int first_head = of_keys ? layout.heads : 0;
  const HeadShare gain = read_head(of_keys ? key_gain : query_gain, size);

  HeadShare dgain{};
  const int64_t warps = int64_t{gridDim.x} * kHeadWarps;
  for (int64_t index = thread_index() / kWarpSize; index < tokens * heads; index += warps) {
    const int64_t start =
        (index / heads * (layout.heads + 2 * layout.kv_heads) + first_head + index % heads) * packs;
    write_head(
        dqkv + start, size,
        head_gradient(read_head(dy + start, size), read_head(qkv + start, size), gain, dgain, size, epsilon));
    const int64_t value = start + heads * packs;
    if (of_keys && dqkv != dy) write_head(dqkv + value, size, read_head(dy + value, size));
  }

  auto* of_warp = shared_memory<float>();  // [kHeadWarps, kMaxHeadDim]
#pragma unroll
  for (int i = 0; i < kHeadShare; ++i)
    of_warp[threadIdx.x / kWarpSize * kMaxHeadDim + place_in_head<P>(i)] = dgain[i];
  __syncthreads();
  static_assert(kMaxHeadDim <= kBlockThreads);
  const auto element = static_cast<int>(threadIdx.x);
  if (element >= size) return;
  float total = 0;
  for (int warp = 0; warp < kHeadWarps; ++warp) total += of_warp[warp * kMaxHeadDim + element];
  (of_keys ? key_partials : query_partials)[int64_t{blockIdx.x} * size + element] = total;
}

Kernel make_head_norm(const HeadNorm& op, const Signature& signature, Context& context) {
  const int64_t all_heads = signature.inputs[0].elements() / op.layout.head_dim;
  return [op, all_heads, dtype = signature.inputs[0].dtype, &context](const KernelArgs& args) {
    with_pack_type(
        dtype, op.layout.head_dim, {args.inputs[0], args.inputs[1], args.inputs[2], args.outputs[0]},
        [&]<class Widest>(Widest) {
          using P = HeadPack<Widest>;
          launch(head_norm<P>, one_thread_each(all_heads * kWarpSize), context.stream, args.in<P>(0),
                 args.in<P>(1), args.in<P>(2), args.out<P>(0), all_heads, op.layout, op.epsilon);
        });
  };
}

Kernel make_head_norm_backward(const HeadNormBackward& op, const Signature& signature, Context& context) {
  const int64_t tokens = signature.inputs[0].rows();
  const int64_t size = op.layout.head_dim;
  const int64_t partials = head_norm_partials(tokens);
  const Grid grid{{narrow<unsigned>(partials), 2}, kBlockThreads, sizeof(float) * kHeadWarps * kMaxHeadDim};
  return [=, dtype = signature.inputs[0].dtype, accumulates = signature.accumulates,
          &context](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    auto* of_queries = scratch.take<float>(partials * size);
    auto* of_keys = scratch.take<float>(partials * size);
    const Addresses operands{args.inputs[0], args.inputs[1], args.inputs[2], args.inputs[3], args.outputs[0]};
    with_pack_type(dtype, size, operands, [&]<class Widest>(Widest) {
      using P = HeadPack<Widest>;
      launch(head_norm_backward<P>, grid, context.stream, args.in<P>(0), args.in<P>(1), args.in<P>(2),
             args.in<P>(3), args.out<P>(0), of_queries, of_keys, tokens, op.layout, op.epsilon);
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
