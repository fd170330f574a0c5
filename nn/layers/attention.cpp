#include <cmath>

#include <lockstep/kernels/ops/attention/cached_attention.h>
#include <lockstep/kernels/ops/attention/head_norm.h>
#include <lockstep/kernels/ops/attention/rope.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/layers/attention.h>
#include <lockstep/nn/layers/joint_norm.h>
#include <lockstep/nn/layers/shared_heads.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

static_assert(SelfAttention::kLargestHead == kMaxHeadDim);

struct SelfAttention::Parts {
  Parts(const Scope& scope, const Options& options);

  Tensor attend(Tensor qkv) const;
  Tensor attend_with_shared_head(Tensor qkv) const;
  Tensor attend_with_cache(Tensor qkv, const Recording::Sequences& sequences) const;
  Tensor rotate_at(Tensor qkv, Tensor positions, int64_t limit) const;
  Tensor rope_table(int64_t length) const;

  Scope scope;
  Options options;
  AttentionOptions local;
  Axis sharers;  // the ranks whose queries use the same key/value head
  Parameter query_gain;
  Parameter key_gain;
  std::optional<JointNorm> joint_norm;
};

SelfAttention::SelfAttention(const Scope& scope, const Options& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, options)) {}

Tensor SelfAttention::forward(Tensor qkv) const {
  if (parts_->joint_norm) qkv = (*parts_->joint_norm)(qkv);
  return parts_->sharers.size() > 1 ? parts_->attend_with_shared_head(qkv) : parts_->attend(qkv);
}

SelfAttention::Parts::Parts(const Scope& scope, const Options& options) : scope(scope), options(options) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const Axis& ranks = scope.blueprint().options.tensor;
  if (std::min({heads, kv_heads, head_dim}) < 1 || (options.window > 0 && !options.is_causal)) {
    fail(Category::config, "{} needs heads, key/value heads and their size, and is causal if it has a window",
         scope.path());
  }
  const int rotated = options.rotary_dim > 0 ? std::min(options.rotary_dim, head_dim) : head_dim;
  if (!options.rope_frequencies.empty() && 2 * std::ssize(options.rope_frequencies) != rotated) {
    fail(Category::config, "{} has {} rope frequencies, but needs one for each pair of a head's {} elements",
         scope.path(), options.rope_frequencies.size(), rotated);
  }
  if (heads % ranks.size() != 0) {
    fail(Category::config, "parallel.tensor is {}, but it must divide the model's {} attention heads",
         ranks.size(), heads);
  }
  const int sharing = ceil_div(ranks.size(), kv_heads);
  if (std::max(kv_heads, ranks.size()) % std::min(kv_heads, ranks.size()) != 0 || head_dim % sharing != 0) {
    fail(Category::config,
         "parallel.tensor is {}, but it must divide the model's {} key/value heads, or be that times a "
         "divisor of the {} elements of a head",
         ranks.size(), kv_heads, head_dim);
  }
  sharers = {{.size = sharing}, ranks.index};
  local = {.layout = {heads / ranks.size(), ceil_div(kv_heads, ranks.size()), head_dim},
           .scale = static_cast<float>(options.scale.value_or(1 / std::sqrt(head_dim))),
           .dropout = scope.blueprint().dropout_site(options.dropout),
           .first_head = heads / ranks.size() * ranks.index,
           .vendor_dropout = scope.blueprint().options.vendor_dropout,
           .window = options.window};
  if (!options.head_norm_epsilon) return;
  if (options.norm_spans_heads) {
    joint_norm.emplace(scope, options);
    return;
  }
  const Init ones = Init::constant(1 - options.norm_gain_offset);
  query_gain = scope.parameter("q_norm.weight", {head_dim}, ones);
  key_gain = scope.parameter("k_norm.weight", {head_dim}, ones);
}

Tensor SelfAttention::Parts::attend_with_shared_head(Tensor qkv) const {
  const auto rule = [&](const Signature& signature) {
    return attention_sharding(signature, local.layout.head_dim / sharers.size(), /*knows_borders=*/false);
  };
  return record_manually("attention", {qkv, query_gain, key_gain}, rule,
                         [&] { return attend(gather_shared_head(qkv, local.layout, sharers)); });
}

Tensor SelfAttention::Parts::attend(Tensor qkv) const {
  if (options.head_norm_epsilon && !joint_norm)
    qkv = normalise_heads(qkv, query_gain, key_gain, local.layout,
                          static_cast<float>(*options.head_norm_epsilon),
                          static_cast<float>(options.norm_gain_offset));
  Recording& recording = Recording::of(scope);
  if (recording.sequences) return attend_with_cache(qkv, *recording.sequences);
  AttentionOptions call = local;
  call.dropout = recording.use(local.dropout);
  // Rope sees only the distance between two tokens, so a document need not start at angle 0.
  if (recording.packed) {
    if (qkv.size(1) != recording.packed->positions.size(1))
      refuse_call(qkv.graph(), "attention", "its positions are not the tokens", Where::current());
    call.packing = recording.packed->packing;
    qkv = rotate_at(qkv, recording.packed->positions, call.packing.row_length);
  } else if (!options.rope_frequencies.empty()) {
    qkv = rope(qkv, rope_table(qkv.shape().at(1)), local.layout);
  }
  const Tensor rows = recording.packed ? recording.texts : Tensor();
  if (!options.is_causal)
    return bidirectional_attention(qkv, call, recording.dropout_counters, recording.lengths, rows);
  return causal_attention(qkv, call, recording.dropout_counters, recording.positions, rows);
}

Tensor SelfAttention::Parts::rotate_at(Tensor qkv, Tensor positions, int64_t limit) const {
  if (options.rope_frequencies.empty()) return qkv;
  const Tensor angles = embed(rope_table(limit), positions, {0, narrow<int32_t>(limit)});
  qkv.graph().nodes.back().is_transient = true;
  return rope(qkv, angles.part(0, {qkv.shape().at(1), angles.size(-1)}), local.layout);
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
  return record_into({{}, stored}, Write::accumulate, op, {qkv, sequences.slots, positions})[0];
}

Tensor SelfAttention::Parts::rope_table(int64_t length) const {
  const auto fill = [length, frequencies = options.rope_frequencies,
                     scale = options.rope_scale](void* elements) {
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
  const std::string_view angles(reinterpret_cast<const char*>(options.rope_frequencies.data()),
                                options.rope_frequencies.size() * sizeof(float));
  const std::string name =
      fmt::format("rope table {:x} times {}", std::hash<std::string_view>()(angles), options.rope_scale);
  return Recording::of(scope).constant(name, {DType::f32, {length, 2 * std::ssize(options.rope_frequencies)}},
                                       fill);
}

}  // namespace lockstep
