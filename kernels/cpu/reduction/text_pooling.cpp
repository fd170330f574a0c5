#include <lockstep/kernels/ops/reduction/text_pooling.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/reduction/text_pooling.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// Some neighbouring columns of a text's tokens.
struct TextColumns {
  Vec operator[](int64_t token) const { return (x + token * width)[at]; }

  Vec pooled(TextPoolingKind kind) const {
    if (length == 0) return splat(0);
    Vec result = (*this)[0];
    for (int64_t token = 1; token < length; ++token) {
      const Vec value = (*this)[token];
      result = kind == TextPoolingKind::max
                   ? hn::IfThenElse(hn::Or(value > result, hn::IsNaN(value)), value, result)
                   : result + value;
    }
    return kind == TextPoolingKind::mean ? result / splat(static_cast<float>(length)) : result;
  }

  Input x;
  int64_t length, width;
  Lanes at;
};

// Calls `visit(text, first element, columns)` for all columns of all texts.
template <class Visit>
void for_text_columns(TextPoolingKind kind, const Signature& signature, const KernelArgs& args, int threads,
                      const Visit& visit) {
  const TensorSpec& spec = signature.inputs[0];
  const int64_t texts = signature.inputs[1].rows();
  in_parallel(threads, texts, spec.elements() / texts, [&](Share share) HWY_ATTR {
    for (int64_t text = share.begin; text < share.end; ++text) {
      const PackedRow line = pooled_tokens(args.in<PackedRow>(1)[text], kind, narrow<int32_t>(spec.rows()));
      const int64_t first = line.first * spec.columns();
      for (const Lanes at : vectors(spec.columns()))
        visit(text, first,
              TextColumns{Input(args.inputs[0], spec.dtype) + first, line.length, spec.columns(), at});
    }
  });
}

Kernel pool_texts_kernel(const PoolTexts& op, const Signature& signature, Context& context) {
  return [=, kind = op.kind, threads = context.threads](const KernelArgs& args) {
    const Output y(args.outputs[0], signature.outputs[0].dtype);
    for_text_columns(kind, signature, args, threads,
                     [&](int64_t text, int64_t /*first*/, TextColumns x)
                         HWY_ATTR { (y + text * x.width).set(x.at, x.pooled(kind)); });
  };
}

void spread_gradient(TextPoolingKind kind, const TextColumns& x, Vec dy, Output dx) {
  const Vec top = x.pooled(kind);
  const auto weight_of = [&](int64_t token) HWY_ATTR {
    return kind == TextPoolingKind::max ? hn::IfThenElseZero(x[token] == top, splat(1)) : splat(1);
  };
  Vec total = splat(0);
  for (int64_t token = 0; token < x.length; ++token) total += weight_of(token);
  for (int64_t token = 0; token < x.length; ++token)
    (dx + token * x.width).set(x.at, dy * weight_of(token) / total);
}

Kernel pool_texts_backward_kernel(const PoolTextsBackward& op, const Signature& signature, Context& context) {
  return [=, kind = op.kind, threads = context.threads](const KernelArgs& args) {
    const Input dy(args.inputs[2], signature.inputs[2].dtype);
    const Output dx(args.outputs[0], dy.dtype());
    clear(dx, signature.outputs[0].elements());
    for_text_columns(kind, signature, args, threads,
                     [&](int64_t text, int64_t first, TextColumns x)
                         HWY_ATTR { spread_gradient(kind, x, (dy + text * x.width)[x.at], dx + first); });
  };
}

}  // namespace

void add_text_pooling_kernels(KernelTable<Context>& table) {
  table.add(pool_texts_kernel);
  table.add(pool_texts_backward_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
