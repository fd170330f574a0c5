#include <numeric>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/attention/rope.h>

namespace lockstep::cuda {
namespace {

struct RopeShape {
  int64_t tokens;
  int64_t length;
  int heads;    ///< Of queries, keys and values together.
  int rotated;  ///< The first heads: queries and keys.
  int visited;  ///< The first heads: the values too, unless they are already in place.
  int half;     ///< Packs in half of the part of a head that turns.
  int size;     ///< Packs in a head.
};

// qkv, out [tokens, heads, size] and table [length, 2, half], in packs. A thread takes one pack from each
// half, and its share of those that follow them.
// Accesses: reads 4, writes 2.
template <class P>
__global__ void rotate_heads(const P* qkv, const Floats<P>* table, P* out, RopeShape shape, float direction) {
  const int threads_per_token = shape.visited * shape.half;
  const int64_t token = thread_index() / threads_per_token;
  if (token >= shape.tokens) return;
  const auto in_token = static_cast<int>(thread_index() % threads_per_token);
  const int head = in_token / shape.half;
  const int column = in_token % shape.half;
  const int64_t at = (token * shape.heads + head) * shape.size + column;
#pragma unroll 1
  for (int rest = 2 * shape.half; out != qkv && column + rest < shape.size; rest += shape.half)
    out[at + rest] = qkv[at + rest];

  P first = qkv[at];
  P second = qkv[at + shape.half];
  if (head < shape.rotated) {
    const Floats<P>* angles = table + token % shape.length * 2 * shape.half;
    const Floats<P> cosines = angles[column];
    const Floats<P> sines = angles[shape.half + column];
    Floats<P> a = to_floats(first);
    Floats<P> b = to_floats(second);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float sine = direction * sines[i];
      const float rotated_a = a[i] * cosines[i] - b[i] * sine;
      b[i] = b[i] * cosines[i] + a[i] * sine;
      a[i] = rotated_a;
    }
    first = from_floats<P>(a);
    second = from_floats<P>(b);
  }
  out[at] = first;
  out[at + shape.half] = second;
}

Kernel make_rope(const Rope& op, const Signature& signature, Context& context) {
  const int rotated = op.layout.heads + op.layout.kv_heads;
  const int heads = rotated + op.layout.kv_heads;
  const int size = op.layout.head_dim;
  const int half = narrow<int>(signature.inputs[1].columns() / 2);
  const float direction = op.inverse ? -1 : 1;
  return [=, qkv = signature.inputs[0], &context](const KernelArgs& args) {
    with_pack_type(
        qkv.dtype, std::gcd(half, size), {args.inputs[0], args.inputs[1], args.outputs[0]}, [&]<class P>(P) {
          const RopeShape shape{.tokens = qkv.rows(),
                                .length = qkv.shape[1],
                                .heads = heads,
                                .rotated = rotated,
                                .visited = args.inputs[0] == args.outputs[0] ? rotated : heads,
                                .half = half / P::kSize,
                                .size = size / P::kSize};
          launch(rotate_heads<P>, one_thread_each(shape.tokens * shape.visited * shape.half), context.stream,
                 args.in<P>(0), args.in<Floats<P>>(1), args.out<P>(0), shape, direction);
        });
  };
}

}  // namespace

void add_rope_kernels(KernelTable<Context>& table) {
  table.add(make_rope);
}

}  // namespace lockstep::cuda
