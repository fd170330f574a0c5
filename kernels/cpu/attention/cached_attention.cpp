#include <lockstep/kernels/ops/attention/cached_attention.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/attention/cached_attention.cpp"
#include <lockstep/kernels/cpu/attention/cached_attention_span.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

template <class Bits>
void store_key(Input key, Output to, int head_dim) {
  for (int64_t i = 0; i < head_dim; ++i) {
    std::memcpy(static_cast<Bits*>(to.data()) + i * kPage, static_cast<const Bits*>(key.data()) + i,
                sizeof(Bits));
  }
}

void store_token(const CachedCall& call, int64_t token) {
  if (call.is_padding(token)) return;
  const auto [heads, kv_heads, head_dim] = call.op.options.layout;
  const int slot = call.slots[token];
  const int position = call.positions[token];
  const auto store_as = with_bits_of(call.qkv.dtype(), []<class Bits>(Bits) { return &store_key<Bits>; });
  for (int head = 0; head < kv_heads; ++head) {
    store_as(call.packed_head(token, heads + head), call.cache + call.op.cache.key(slot, head, position),
             head_dim);
    copy(call.packed_head(token, heads + kv_heads + head),
         call.cache + call.op.cache.value(slot, head, position), head_dim);
  }
}

/// Threads take a wave's spans in turn, so that each gets as many of the prompts' as of the single tokens'.
void attend_to_spans(const CachedCall& call, int64_t first, int64_t end, Share turns, int threads,
                     float* scratch) {
  int64_t task = 0;
  for (int64_t token = first; token < end;) {
    if (call.is_padding(token)) {
      ++token;
      continue;
    }
    const Run run = call.run_from(token, end);
    const KeyRange keys = call.seen_by_any(run);
    for (int span = keys.first_span(); span <= keys.last_span(); ++span) {
      for (int kv_head = 0; kv_head < call.op.options.layout.kv_heads; ++kv_head) {
        const int64_t turn = task++ % threads;
        if (turns.begin <= turn && turn < turns.end)
          SpanAttention(call, run, kv_head, span, scratch).attend();
      }
    }
    token = run.end;
  }
}

void merge_spans(const CachedCall& call, int64_t token, int64_t head, const float* sinks) {
  const int head_dim = call.op.options.layout.head_dim;
  const Output out = call.out + (token * call.tiling.heads + head) * head_dim;
  if (call.is_padding(token)) return clear(out, head_dim);

  const KeyRange seen = call.seen_by(token);
  const int64_t first = call.partial(token, head, seen.first_span());
  const int64_t last = call.partial(token, head, seen.last_span());
  float largest = -FLT_MAX;
  for (int64_t part = first; part <= last; ++part) largest = std::max(largest, call.softmaxes[part].largest);
  Vec sum = sinks != nullptr ? exp(splat(sinks[head] - largest)) : splat(0);
  float total[kMaxHeadDim] = {};
  for (int64_t part = first; part <= last; ++part) {
    const Vec shrink = exp(splat(call.softmaxes[part].largest - largest));
    const float* partial = call.partial_outs + part * call.tiling.padded_dim;
    sum = hn::MulAdd(shrink, splat(call.softmaxes[part].sum), sum);
    for (const Lanes at : vectors(head_dim)) {
      store(total + at.index, hn::MulAdd(shrink, load(partial + at.index), load(total + at.index)));
    }
  }
  for (const Lanes at : vectors(head_dim)) out.set(at, load(total + at.index) / sum);
}

Kernel cached_attention_kernel(const CachedAttention& op, const Signature& signature, Context& context) {
  const DType dtype = signature.inputs[0].dtype;
  const int64_t tokens = signature.inputs[0].rows();
  const CacheTiling tiling(op, signature.inputs[0]);
  return [=, threads = context.threads](const KernelArgs& args) {
    Scratch workspace(args.workspace);
    auto* scratch = workspace.take<float>(threads * tiling.thread_floats());
    const CachedCall call{.op = op,
                          .tiling = tiling,
                          .qkv = {args.inputs[0], dtype},
                          .slots = args.in<int32_t>(1),
                          .positions = args.in<int32_t>(2),
                          .out = {args.outputs[0], dtype},
                          .cache = {args.outputs[1], dtype},
                          .softmaxes = workspace.take<SpanSoftmax>(tiling.partials()),
                          .partial_outs = workspace.take<float>(tiling.partials() * tiling.padded_dim)};
    in_parallel(threads, tokens, op.options.layout.packed_width(), [&](Share share) {
      for (int64_t token = share.begin; token < share.end; ++token) store_token(call, token);
    });
    for (int64_t first = 0; first < tokens; first += tiling.wave) {
      const int64_t end = std::min(first + tiling.wave, tokens);
      int64_t keys = 0;
      for (int64_t token = first; token < end; ++token) {
        if (!call.is_padding(token)) keys += call.seen_by(token).end - call.seen_by(token).begin;
      }
      in_parallel(threads, threads, keys * tiling.heads * tiling.padded_dim / threads, [&](Share turns) {
        attend_to_spans(call, first, end, turns, threads, scratch + turns.thread * tiling.thread_floats());
      });
      const int64_t spans_each = keys / (end - first) / kSpan + 1;
      in_parallel(threads, (end - first) * tiling.heads, spans_each * tiling.padded_dim, [&](Share share) {
        for (int64_t i = share.begin; i < share.end; ++i)
          merge_spans(call, first + i / tiling.heads, i % tiling.heads,
                      args.inputs.size() > 3 ? args.in<float>(3) : nullptr);
      });
    }
  };
}

}  // namespace

void add_cached_attention_kernels(KernelTable<Context>& table) {
  table.add(cached_attention_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
