#include <cmath>

#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/attention/head_norm.h>
#include <lockstep/kernels/ops/attention/rope.h>
#include <lockstep/kernels/ops/attention/sinks.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/layers/attention.h>
#include <lockstep/nn/layers/by_heads.h>
#include <lockstep/nn/layers/context_exchange.h>
#include <lockstep/nn/layers/joint_norm.h>
#include <lockstep/nn/layers/shared_heads.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

static_assert(SelfAttention::kLargestHead == kMaxHeadDim);

struct SelfAttention::Parts {
  Parts(const Scope& scope, const Options& options);

  int64_t query_width() const { return int64_t{local.layout.heads} * local.layout.head_dim; }

  Tensor attend_gated(Tensor x) const;
  Tensor attend_on_any_ranks(Tensor qkv) const;
  Tensor attend(Tensor qkv) const;
  Tensor attend_to_all_tokens(Tensor qkv) const;
  Tensor attend_with_cache(Tensor qkv, const Recording::Sequences& sequences) const;
  Tensor rotate(Tensor qkv, const std::function<Tensor(const std::vector<float>&)>& angles_of) const;
  Tensor rotate_at(Tensor qkv, Tensor positions, int64_t limit) const;
  Tensor rope_table(const std::vector<float>& frequencies, int64_t length) const;

  Scope scope;
  Options options;
  AttentionOptions local;  // with this tensor rank's heads
  AttentionOptions own;    // with those of them that this rank of a context group attends with
  Axis sharers;            // the ranks whose queries use the same key/value head
  Parameter query_gain;
  Parameter key_gain;
  Parameter sinks;
  std::optional<JointNorm> joint_norm;
};

SelfAttention::SelfAttention(const Scope& scope, const Options& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, options)) {}

Tensor SelfAttention::forward(Tensor qkv) const {
  const Parts& p = *parts_;
  if (!p.options.is_gated && !p.options.sinks) return p.attend_on_any_ranks(qkv);
  return record_by_heads(scope(), "attention", {qkv, p.query_gain, p.key_gain},
                         int64_t{p.options.layout.heads} * p.options.layout.head_dim, [&] {
                           return p.options.is_gated ? p.attend_gated(qkv) : p.attend_on_any_ranks(qkv);
                         });
}

SelfAttention::Parts::Parts(const Scope& scope, const Options& options) : scope(scope), options(options) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const Axis& ranks = scope.blueprint().options.tensor;
  if (std::min({heads, kv_heads, head_dim}) < 1 ||
      ((options.window > 0 || options.sinks) && !options.is_causal)) {
    fail(Category::config,
         "{} needs heads, key/value heads and their size, and is causal if it has a window or sinks",
         scope.path());
  }
  const int rotated = options.rotary_dim > 0 ? std::min(options.rotary_dim, head_dim) : head_dim;
  if (!options.rope_frequencies.empty() && 2 * std::ssize(options.rope_frequencies) != rotated) {
    fail(Category::config, "{} has {} rope frequencies, but needs one for each pair of a head's {} elements",
         scope.path(), options.rope_frequencies.size(), rotated);
  }
  if (!options.long_rope_frequencies.empty() && !options.rope_frequencies.empty() &&
      options.long_rope_frequencies.size() != options.rope_frequencies.size())
    fail(Category::config, "{} needs as many long rope frequencies as others", scope.path());
  if (heads % ranks.size() != 0) {
    fail(Category::config, "parallel.tensor is {}, but it must divide the model's {} attention heads",
         ranks.size(), heads);
  }
  sharers = sharers_of_head(scope, kv_heads, head_dim);
  local = {.layout = {heads / ranks.size(), ceil_div(kv_heads, ranks.size()), head_dim},
           .scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(head_dim))),
           .dropout = scope.blueprint().dropout_site(options.dropout),
           .first_head = heads / ranks.size() * ranks.index,
           .vendor_dropout = scope.blueprint().options.vendor_dropout,
           .window = options.window};
  own = local;
  own.layout.heads = heads_in_context(scope, local.layout.heads, "attention heads");
  own.layout.kv_heads =
      heads_in_context(scope, local.layout.kv_heads, "key/value heads", /*may_be_shared=*/true);
  own.first_head += own.layout.heads * scope.blueprint().options.context.index;
  if (options.sinks) sinks = declare_by_heads(scope, "sinks", {heads}, *options.sinks);
  if (!options.head_norm_epsilon) return;
  if (options.norm_spans_heads) {
    joint_norm.emplace(scope, options);
    return;
  }
  const Init ones = Init::constant(1 - options.norm_gain_offset);
  query_gain = scope.parameter("q_norm.weight", {head_dim}, ones);
  key_gain = scope.parameter("k_norm.weight", {head_dim}, ones);
}

Tensor SelfAttention::Parts::attend_gated(Tensor x) const {
  const int64_t size = local.layout.head_dim;
  const auto [gated, keys_and_values] = split_columns(x, 2 * query_width(), x.size(-1) - 2 * query_width());
  const auto [queries, gates] = split_columns(reshape(gated, {-1, 2 * size}), size, size);
  const Shape shape{x.size(0), x.size(1), query_width()};
  const Tensor out = attend_on_any_ranks(join_columns({reshape(queries, shape), keys_and_values}));
  return out * sigmoid(reshape(gates, shape));
}

Tensor SelfAttention::Parts::attend_on_any_ranks(Tensor qkv) const {
  if (joint_norm) qkv = (*joint_norm)(qkv);
  if (sharers.size() == 1 && own.layout.heads == local.layout.heads) return attend(qkv);
  const int64_t key_width = int64_t{local.layout.kv_heads} * local.layout.head_dim / sharers.size();
  const auto rule = [&](const Signature& signature) {
    return attention_sharding(signature, key_width, /*knows_borders=*/false);
  };
  return record_manually("attention", {qkv, query_gain, key_gain}, rule, [&] {
    return attend(sharers.size() > 1 ? gather_shared_head(qkv, query_width(), local.layout.head_dim, sharers)
                                     : qkv);
  });
}

Tensor SelfAttention::Parts::attend(Tensor qkv) const {
  if (options.head_norm_epsilon && !joint_norm)
    qkv = normalise_heads(qkv, query_gain, key_gain, local.layout,
                          static_cast<float>(*options.head_norm_epsilon),
                          static_cast<float>(options.norm_gain_offset));
  Recording& recording = Recording::of(scope);
  if (recording.sequences) return attend_with_cache(qkv, *recording.sequences);
  const auto [heads, kv_heads, size] = local.layout;
  return to_own_tokens(scope, attend_to_all_tokens(to_own_heads(
                                  scope, qkv, {{heads, size}, {kv_heads, size}, {kv_heads, size}})));
}

Tensor SelfAttention::Parts::attend_to_all_tokens(Tensor qkv) const {
  Recording& recording = Recording::of(scope);
  AttentionOptions call = own;
  call.dropout = recording.use(local.dropout);
  // Rope sees only the distance between two tokens, so a document need not start at angle 0.
  if (recording.packed) {
    if (qkv.size(1) != recording.packed->positions.size(1))
      refuse_call(qkv.graph(), "attention", "its positions are not the tokens", Where::current());
    call.packing = recording.packed->packing;
    qkv = rotate_at(qkv, recording.packed->positions, call.packing.row_length);
  } else if (!options.rope_frequencies.empty()) {
    const auto table_of = [&](const std::vector<float>& frequencies) {
      return rope_table(frequencies, qkv.shape().at(1));
    };
    qkv = rotate(qkv, table_of);
  }
  const Tensor rows = recording.packed ? recording.texts : Tensor();
  if (!options.is_causal)
    return bidirectional_attention(qkv, call, recording.dropout_counters, recording.lengths, rows);
  if (options.sinks)
    return attention_with_sinks(qkv, own_heads_of(scope, cast(sinks, DType::f32)), call,
                                recording.dropout_counters, recording.positions, rows);
  return causal_attention(qkv, call, recording.dropout_counters, recording.positions, rows);
}

// `angles_of` gives a table [length, angles] for these frequencies.
Tensor SelfAttention::Parts::rotate(Tensor qkv,
                                    const std::function<Tensor(const std::vector<float>&)>& angles_of) const {
  const Tensor is_long = Recording::of(scope).is_long;
  const Tensor angles = angles_of(options.rope_frequencies);
  if (!is_long || options.long_rope_frequencies.empty()) return rope(qkv, angles, own.layout);
  const Tensor by_token = if_else(is_long.part(0, {qkv.size(0), qkv.size(1), 1}),
                                  angles_of(options.long_rope_frequencies), angles);
  qkv.graph().nodes.back().is_transient = true;
  const Tensor as_one_row = reshape(qkv, {1, -1, qkv.size(-1)});
  return reshape(rope(as_one_row, by_token.part(0, {as_one_row.size(1), angles.size(-1)}), own.layout),
                 qkv.shape());
}

Tensor SelfAttention::Parts::rotate_at(Tensor qkv, Tensor positions, int64_t limit) const {
  if (options.rope_frequencies.empty()) return qkv;
  return rotate(qkv, [&](const std::vector<float>& frequencies) {
    const Tensor angles = embed(rope_table(frequencies, limit), positions, {0, narrow<int32_t>(limit)});
    qkv.graph().nodes.back().is_transient = true;
    return angles.part(0, {qkv.shape().at(1), angles.size(-1)});
  });
}

Tensor SelfAttention::Parts::attend_with_cache(Tensor qkv, const Recording::Sequences& sequences) const {
  if (!options.is_causal)
    refuse_call(qkv.graph(), "attention", "it sees later tokens, so the model cannot generate",
                Where::current());
  Recording& recording = Recording::of(scope);
  const Tensor positions = recording.positions;
  qkv = rotate_at(qkv, positions, sequences.capacity);
  AttentionOptions without_dropout = local;
  without_dropout.dropout = {};
  const CachedAttention op(without_dropout, sequences.count, sequences.capacity);
  const Tensor stored = recording.state(scope, op.cache_spec(qkv.dtype()));
  return record_into(
      {{}, stored}, Write::accumulate, op,
      {qkv, sequences.slots, positions, options.sinks ? cast(sinks, DType::f32) : Tensor()})[0];
}

Tensor SelfAttention::Parts::rope_table(const std::vector<float>& frequencies, int64_t length) const {
  const auto fill = [length, frequencies, scale = options.rope_scale](void* elements) {
    auto* row = static_cast<float*>(elements);
    const size_t pairs = frequencies.size();
    for (int64_t position = 0; position < length; ++position, row += 2 * pairs) {
      for (size_t i = 0; i < pairs; ++i) {
        // The angle is rounded to FP32 because transformers' is, and pretrained weights have learned that.
        const double angle = static_cast<float>(position) * frequencies[i];
        row[i] = static_cast<float>(scale * std::cos(angle));
        row[pairs + i] = static_cast<float>(scale * std::sin(angle));
      }
    }
  };
  // Layers with the same angles share a table.
  const std::string_view angles(reinterpret_cast<const char*>(frequencies.data()),
                                frequencies.size() * sizeof(float));
  const std::string name =
      fmt::format("rope table {:x} times {}", std::hash<std::string_view>()(angles), options.rope_scale);
  return Recording::of(scope).constant(name, {DType::f32, {length, 2 * std::ssize(frequencies)}}, fill);
}

}  // namespace lockstep
