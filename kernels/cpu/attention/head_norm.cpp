#include <cmath>

#include <lockstep/kernels/ops/attention/head_norm.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention/head_norm.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

float inverse_rms(Input head, int64_t size, float epsilon) {
  Vec squares = splat(0);
  for (const Lanes at : vectors(size)) {
    const Vec x = head[at];
    squares = hn::MulAdd(x, x, squares);
  }
  return 1 / std::sqrt(sum_of_lanes(squares) / static_cast<float>(size) + epsilon);
}

void pass_values(HeadLayout layout, Input from_token, Output to_token) {
  const int64_t count = int64_t{layout.kv_heads} * layout.head_dim;
  const int64_t first = layout.packed_width() - count;
  if (from_token.data() != to_token.data()) copy(from_token + first, to_token + first, count);
}

void head_norm_token(const HeadNorm& op, const KernelArgs& args, DType dtype, int64_t token) {
  const int64_t size = op.layout.head_dim;
  const Input qkv = Input(args.inputs[0], dtype) + token * op.layout.packed_width();
  const Output result = Output(args.outputs[0], dtype) + token * op.layout.packed_width();
  for (int head = 0; head < op.layout.heads + op.layout.kv_heads; ++head) {
    const Input gain(args.inputs[head < op.layout.heads ? 1 : 2], dtype);
    const Input x = qkv + head * size;
    const Output y = result + head * size;
    const Vec inverse = splat(inverse_rms(x, size, op.epsilon));
    for (const Lanes at : vectors(size)) y.set(at, x[at] * inverse * (gain[at] + splat(op.gain_offset)));
  }
  pass_values(op.layout, qkv, result);
}

Kernel head_norm_kernel(const HeadNorm& op, const Signature& signature, Context& context) {
  const TensorSpec& qkv = signature.inputs[0];
  return [op, dtype = qkv.dtype, tokens = qkv.rows(), threads = context.threads](const KernelArgs& args) {
    in_parallel(threads, tokens, op.layout.packed_width(), [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) head_norm_token(op, args, dtype, token);
    });
  };
}

/// With n the normalised head and g = dy · gain: dx = (g - n mean(g n)) / rms. Adds dy · n to `dgain`.
void head_gradient(Input dy, Input x, Input gain, Output dx, Output dgain, const HeadNormBackward& op) {
  const int64_t size = op.layout.head_dim;
  const Vec offset = splat(op.gain_offset);
  const Vec inverse = splat(inverse_rms(x, size, op.epsilon));
  Vec sum_gn = splat(0);
  for (const Lanes at : vectors(size)) {
    const Vec term = dy[at] * (x[at] * inverse);
    sum_gn = hn::MulAdd(term, gain[at] + offset, sum_gn);
    dgain.set(at, dgain[at] + term);
  }
  const Vec mean_gn = splat(sum_of_lanes(sum_gn) / static_cast<float>(size));
  for (const Lanes at : vectors(size)) {
    dx.set(at, hn::NegMulAdd(x[at] * inverse, mean_gn, dy[at] * (gain[at] + offset)) * inverse);
  }
}

void head_norm_backward_token(const HeadNormBackward& op, const KernelArgs& args, DType dtype, int64_t token,
                              Output dquery_gain, Output dkey_gain) {
  const int64_t size = op.layout.head_dim;
  const int64_t start = token * op.layout.packed_width();
  const Input dy = Input(args.inputs[0], dtype) + start;
  const Input qkv = Input(args.inputs[1], dtype) + start;
  const Output dqkv = Output(args.outputs[0], dtype) + start;
  for (int head = 0; head < op.layout.heads + op.layout.kv_heads; ++head) {
    const bool is_query = head < op.layout.heads;
    head_gradient(dy + head * size, qkv + head * size, Input(args.inputs[is_query ? 2 : 3], dtype),
                  dqkv + head * size, is_query ? dquery_gain : dkey_gain, op);
  }
  pass_values(op.layout, dy, dqkv);
}

Kernel head_norm_backward_kernel(const HeadNormBackward& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t size = op.layout.head_dim;
  const SumParts parts = SumParts::of_rows(signature.inputs[0].rows());
  return [=, accumulates = signature.accumulates, threads = context.threads](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    auto* of_queries = scratch.take<float>(parts.count() * size);
    auto* of_keys = scratch.take<float>(parts.count() * size);
    in_parallel(threads, parts.count(), parts.end(0) * op.layout.packed_width(), [&](Share share) {
      for (int64_t part = share.begin; part < share.end; ++part) {
        clear(of_queries + part * size, size);
        clear(of_keys + part * size, size);
        for (int64_t token = parts.begin(part), end = parts.end(part); token < end; ++token) {
          head_norm_backward_token(op, args, dtype, token, of_queries + part * size, of_keys + part * size);
        }
      }
    });
    sum_parts(threads, of_queries, parts.count(), size, args.out<float>(1), accumulates[1]);
    sum_parts(threads, of_keys, parts.count(), size, args.out<float>(2), accumulates[2]);
  };
}

}  // namespace

void add_head_norm_kernels(KernelTable<Context>& table) {
  table.add(head_norm_kernel);
  table.add(head_norm_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
