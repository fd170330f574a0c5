#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

namespace lockstep::cases {
namespace {

/// Tokens at consecutive positions of one slot.
struct SlotTokens {
  int slot;
  int first;
  int count = 1;
};

bool has_place(const CachedAttention& op, double slot, double position) {
  return slot >= 0 && slot < static_cast<double>(op.cache.slots) && position >= 0 &&
         position < static_cast<double>(op.cache.capacity);
}

/// Where element `i` of a key is, or of a value for the heads after the keys'.
int64_t cache_index(const CachedAttention& op, int slot, int head, int position, int64_t i) {
  const int kv_heads = op.options.layout.kv_heads;
  return head < kv_heads ? op.cache.key(slot, head, position) + i * CacheLayout::kPage
                         : op.cache.value(slot, head - kv_heads, position) + i;
}

/// (qkv, slots, positions, cache, [sinks]) -> (out, cache).
Results cached_attention_reference(const CachedAttention& op, const Arrays& inputs) {
  const auto [heads, kv_heads, head_dim] = op.options.layout;
  const Values& slots = inputs[1].values;
  const Values& positions = inputs[2].values;
  const auto packed = [&](int64_t token, int64_t head) {
    return &inputs[0].values[token * op.options.layout.packed_width() + head * op.options.layout.head_dim];
  };

  Values cache = inputs[3].values;
  const auto cached = [&](int64_t token, int head, int position, int i) -> double& {
    return cache[cache_index(op, static_cast<int>(slots[token]), head, position, i)];
  };
  for (int64_t token = 0; token < std::ssize(slots); ++token) {
    if (!has_place(op, slots[token], positions[token])) continue;
    for (int head = 0; head < 2 * kv_heads; ++head) {
      for (int i = 0; i < head_dim; ++i) {
        cached(token, head, static_cast<int>(positions[token]), i) = packed(token, heads + head)[i];
      }
    }
  }

  Values out(slots.size() * heads * head_dim);
  for (int64_t token = 0; token < std::ssize(slots); ++token) {
    if (!has_place(op, slots[token], positions[token])) continue;
    const auto last = static_cast<int>(positions[token]);
    const int first = op.options.window == 0 ? 0 : std::max(0, last - op.options.window + 1);
    for (int head = 0; head < heads; ++head) {
      const int kv_head = head / (heads / kv_heads);
      double* result = &out[(token * heads + head) * head_dim];
      double total = inputs.size() > 4 ? std::exp(inputs[4].values[head]) : 0;
      for (int key = first; key <= last; ++key) {
        double product = 0;
        for (int i = 0; i < head_dim; ++i) product += packed(token, head)[i] * cached(token, kv_head, key, i);
        const double weight = std::exp(op.options.scale * product);
        total += weight;
        for (int i = 0; i < head_dim; ++i) result[i] += weight * cached(token, kv_heads + kv_head, key, i);
      }
      for (int i = 0; i < head_dim; ++i) result[i] /= total;
    }
  }
  return {out, cache};
}

Input for_each_token(const Values& values) {
  Input input = constant(DType::i32, values);
  input.spec.shape = {1, std::ssize(values)};
  return input;
}

/// NaNs, except at the earlier positions that these tokens see.
Input stale_cache(const CachedAttention& op, DType dtype, const std::vector<SlotTokens>& runs) {
  const TensorSpec spec = op.cache_spec(dtype);
  std::vector<bool> seen(spec.elements());
  for (const SlotTokens& run : runs) {
    if (!has_place(op, run.slot, run.first)) continue;
    const int first = op.options.window == 0 ? 0 : std::max(0, run.first - op.options.window + 1);
    for (int position = first; position < run.first; ++position) {
      for (int head = 0; head < 2 * op.options.layout.kv_heads; ++head) {
        for (int i = 0; i < op.options.layout.head_dim; ++i)
          seen[cache_index(op, run.slot, head, position, i)] = true;
      }
    }
  }
  return {spec, [seen](int64_t index, Random& random) { return seen[index] ? random.normal() : NAN; }};
}

AttentionOptions generation_options(HeadLayout layout, int window) {
  return {.layout = layout, .scale = 1 / std::sqrt(static_cast<float>(layout.head_dim)), .window = window};
}

void add_cached_call_cases(Table& table, DType t) {
  const auto row = [&](const char* name, HeadLayout layout, int capacity, int window,
                       const std::vector<SlotTokens>& runs, float sharpness = 1, bool has_sinks = false) {
    AttentionOptions options = generation_options(layout, window);
    options.scale *= sharpness;
    const CachedAttention op(options, 3, capacity);
    Values slots;
    Values positions;
    for (const SlotTokens& run : runs) {
      for (int i = 0; i < run.count; ++i) {
        slots.push_back(run.slot);
        positions.push_back(run.first + i);
      }
    }
    std::vector<Input> operands{normal(t, {1, std::ssize(slots), layout.packed_width()}),
                                for_each_token(slots), for_each_token(positions), stale_cache(op, t, runs)};
    if (has_sinks) operands.push_back(normal(DType::f32, {layout.heads}));
    return &table
                .add(
                    fmt::format("cached_attention.{}", name),
                    [op](const Tensors& in) {
                      Tensors read = in;
                      read.erase(read.begin() + 3);
                      return record_into({{}, in[3]}, Write::accumulate, op, read);
                    },
                    operands, [op](const Arrays& inputs) { return cached_attention_reference(op, inputs); })
                .within({.relative = Tolerance::kArithmetic * sharpness})
                .forward_only();
  };
  row("first_token", {1, 1, 1}, 1, 0, {{0, 0}});
  row("last_position", {2, 1, 16}, 33, 0, {{2, 32}});
  row("long", {2, 1, 8}, 2100, 0, {{1, 2077}});
  row("prompt", {3, 1, 7}, 80, 0, {{1, 0, 70}});
  row("mixed", {4, 2, 16}, 300, 0, {{2, 256}, {0, 235, 40}, {-1, 0, 2}, {1, 31}});
  row("out_of_order", {2, 2, 20}, 40, 0, {{0, 5, 3}, {1, 8}, {0, 2, 3}});
  row("no_place", {2, 1, 8}, 10, 0, {{-1, 3}, {3, 0}, {0, -1}, {2, 8, 4}, {1, 1 << 30}});
  row("only_padding", {1, 1, 8}, 10, 0, {{-1, -1, 3}});
  row("window_of_one", {2, 1, 8}, 40, 1, {{0, 30, 4}, {1, 0}});
  row("window", {2, 1, 8}, 300, 5, {{0, 245, 25}, {1, 2}, {2, 299}});
  row("window_over_spans", {1, 1, 32}, 560, 258, {{0, 500, 20}, {1, 512}});
  row("wide", {2, 1, 131}, 40, 0, {{0, 30, 5}});
  row("widest", {1, 1, 256}, 40, 0, {{1, 35, 2}});
  row("sharp", {2, 1, 16}, 300, 0, {{1, 290, 2}}, /*sharpness=*/50);  // exp overflows without the maximum
  row("sinks", {4, 2, 16}, 300, 6, {{2, 290}, {0, 0, 9}, {-1, 0}}, 1, /*has_sinks=*/true);

  // On a GPU these take tensor cores, which round the softmax's weights.
  if (t == DType::f32) return;
  const Tolerance of_prompts = Tolerance().with_roundings(1, t);
  row("prompts", {2, 1, 8}, 150, 0, {{2, 70}, {0, 50, 90}, {-1, 0, 2}, {1, 3, 2}, {1, 0, 3}})
      ->within(of_prompts);
  row("prompt_sinks", {2, 1, 8}, 80, 5, {{1, 0, 66}, {-1, 0}}, 1, /*has_sinks=*/true)->within(of_prompts);
  if (t == DType::bf16) return;
  row("prompt_window", {1, 1, 72}, 160, 9, {{1, 100, 64}})->within(of_prompts);
  row("prompt_136", {1, 1, 136}, 64, 0, {{0, 0, 63}, {3, 0}})->within(of_prompts);
  row("prompt_widest", {1, 1, 256}, 70, 0, {{2, 5, 65}})->within(of_prompts);
}

/// A sequence that is fed in pieces gets what training's attention gives it.
void add_cached_sequence_cases(Table& table, DType t) {
  constexpr int kLength = 44;
  for (const int window : {0, 9}) {
    const CachedAttention op(generation_options({4, 2, 8}, window), 2, 50);
    const Recorder in_pieces = [op](const Tensors& in) {
      const int64_t width = op.options.layout.packed_width();
      Tensors outs;
      int64_t first = 0;
      for (const int64_t count : {35, 1, 8}) {
        const Tensors piece{in[0].part(first * width, {1, count, width}), in[1].part(first, {1, count}),
                            in[2].part(first, {1, count})};
        outs.push_back(record_into({{}, in[3]}, Write::accumulate, op, piece)[0]);
        first += count;
      }
      return outs;
    };
    const Reference at_once = [op](const Arrays& inputs) -> Results {
      const Values out = reference::attention(op.options)({inputs[0]})[0];
      const auto token = [&](int64_t index) { return out.begin() + index * std::ssize(out) / kLength; };
      return {{token(0), token(35)}, {token(35), token(36)}, {token(36), token(kLength)}};
    };
    Values positions(kLength);
    std::iota(positions.begin(), positions.end(), 0);
    table
        .add(fmt::format("cached_attention.in_pieces_window_{}", window), in_pieces,
             {normal(t, {1, kLength, op.options.layout.packed_width()}), for_each_token(Values(kLength, 1)),
              for_each_token(positions), stale_cache(op, t, {})},
             at_once)
        .forward_only();
  }
}

}  // namespace

void add_cached_attention_rows(Table& table, DType t) {
  add_cached_call_cases(table, t);
  add_cached_sequence_cases(table, t);
  table.pick_for_doctor({"cached_attention.mixed"});
  if (t != DType::f32) table.pick_for_doctor({"cached_attention.prompts"});
}

}  // namespace lockstep::cases
