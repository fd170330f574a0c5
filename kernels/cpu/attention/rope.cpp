#include <lockstep/kernels/ops/attention/rope.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention/rope.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

void rotate_token(const Rope& op, Input x, Input cosines, int64_t pairs, Output y) {
  const int64_t head_dim = op.layout.head_dim;
  const int64_t rotated = (op.layout.heads + op.layout.kv_heads) * head_dim;
  const Vec direction = splat(op.inverse ? -1 : 1);
  for (const Lanes at : vectors(pairs)) {
    const Vec cosine = cosines[at];
    const Vec sine = (cosines + pairs)[at] * direction;
    for (int64_t head = 0; head < rotated; head += head_dim) {
      const Vec first = (x + head)[at];
      const Vec second = (x + head + pairs)[at];
      (y + head).set(at, hn::NegMulAdd(second, sine, first * cosine));
      (y + head + pairs).set(at, hn::MulAdd(first, sine, second * cosine));
    }
  }
  if (x.data() == y.data()) return;
  for (int64_t rest = 2 * pairs; 2 * pairs < head_dim && rest < rotated; rest += head_dim)
    copy(x + rest, y + rest, head_dim - 2 * pairs);
  copy(x + rotated, y + rotated, op.layout.kv_heads * head_dim);
}

Kernel rope_kernel(const Rope& op, const Signature& signature, Context& context) {
  const TensorSpec& qkv = signature.inputs[0];
  return [op, dtype = qkv.dtype, tokens = qkv.rows(), length = qkv.shape[1], width = qkv.columns(),
          pairs = signature.inputs[1].columns() / 2, threads = context.threads](const KernelArgs& args) {
    const Input x(args.inputs[0], dtype);
    const Output y(args.outputs[0], dtype);
    in_parallel(threads, tokens, width, [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) {
        const float* cosines = args.in<float>(1) + token % length * 2 * pairs;
        rotate_token(op, x + token * width, cosines, pairs, y + token * width);
      }
    });
  };
}

}  // namespace

void add_rope_kernels(KernelTable<Context>& table) {
  table.add(rope_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
