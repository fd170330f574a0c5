#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/by_heads.h>
#include <lockstep/nn/layers/latent_attention.h>
#include <lockstep/nn/layers/linear.h>
#include <lockstep/nn/layers/lora.h>

namespace lockstep {

/// A Linear that can be quantized and adapted, and then a norm of its first `rank` outputs.
class LatentProjection {
 public:
  LatentProjection(const Scope& layer, const Scope& norm, int64_t inputs, int64_t outputs, int64_t rank,
                   const LatentAttention::Options& options)
      : weight_(layer,
                ParameterSpec::replicated({(layer / "weight").path(), {outputs, inputs}, options.init})),
        bias_(options.bias ? layer.parameter("bias", {outputs}, {}) : Parameter()),
        adapters_(layer, std::vector<Adapters::Layer>{{layer, outputs, {{0, outputs}}}}, inputs, {}),
        norm_(norm, rank),
        path_(layer.path()) {}

  Tensor project(Tensor x) const {
    const ModuleScope inside(x.graph(), path_);
    return adapters_.apply(x, weight_, bias_);
  }
  Tensor normalise(Tensor x) const { return norm_(x); }

 private:
  LinearWeight weight_;
  Parameter bias_;
  Adapters adapters_;
  RmsNorm norm_;
  std::string path_;
};

namespace {

std::optional<LatentProjection> query_projection(const Scope& scope, int64_t width,
                                                 const LatentAttention::Options& o) {
  if (!o.query_rank) return std::nullopt;
  return LatentProjection(scope / "q_a_proj", scope / "q_a_layernorm", width, *o.query_rank, *o.query_rank,
                          o);
}

}  // namespace

struct LatentAttention::Parts {
  Parts(const Scope& scope, int64_t width, const Options& o)
      : options(o),
        heads(o.attention.layout.heads),
        rotated(o.attention.rotary_dim),
        plain(o.attention.layout.head_dim - rotated),
        to_query_latent(query_projection(scope, width, o)),
        queries(scope / (o.query_rank ? "q_b_proj" : "q_proj"), o.query_rank.value_or(width),
                heads * (plain + rotated), {o.init, false}),
        to_latent(scope / "kv_a_proj_with_mqa", scope / "kv_a_layernorm", width, o.key_value_rank + rotated,
                  o.key_value_rank, o),
        keys_and_values(scope / "kv_b_proj", o.key_value_rank, heads * (plain + o.value_dim),
                        {o.init, false}),
        attend(scope, o.attention),
        output(scope / "o_proj", heads * o.value_dim, width, {o.init, o.bias}) {
    if (o.attention.layout.kv_heads != heads || std::min(plain, rotated) < 1 ||
        o.value_dim > plain + rotated) {
      fail(Category::config,
           "{} needs a key for each head, of which a part is rotated, and values that are no larger",
           scope.path());
    }
  }

  // Scores do not depend on the order of a head's elements, so both sides take the one that rope expects.
  Tensor with_rotated_first(Tensor still, Tensor turning) const {
    if (options.rotates_neighbours)
      turning = reshape(transpose(reshape(turning, {-1, rotated / 2, 2}), 1, 2), turning.shape());
    return flat(join_columns({broadcast_to(turning, still.spec().with_columns(rotated).shape), still}));
  }

  static Tensor by_head(Tensor x, int64_t size) { return reshape(x, {x.size(0), x.size(1), -1, size}); }
  static Tensor flat(Tensor x) { return reshape(x, {x.size(0), x.size(1), -1}); }

  Options options;
  int64_t heads, rotated, plain;
  std::optional<LatentProjection> to_query_latent;
  ColumnLinear queries;
  LatentProjection to_latent;
  ColumnLinear keys_and_values;
  SelfAttention attend;
  RowLinear output;
};

LatentAttention::LatentAttention(const Scope& scope, int64_t width, const Options& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, width, options)) {}

// The kernels have one size of head, so the values are padded to the keys'.
Tensor LatentAttention::forward(Tensor x) const {
  const Parts& p = *parts_;
  const int64_t size = p.plain + p.rotated;
  const int64_t value_dim = p.options.value_dim;
  const Tensor q =
      p.queries(p.to_query_latent ? p.to_query_latent->normalise(p.to_query_latent->project(x)) : x);
  const Tensor latent = p.to_latent.project(x);
  const Tensor kv = p.keys_and_values(p.to_latent.normalise(slice(latent, -1, 0, p.options.key_value_rank)));
  const Tensor shared_key =
      fan_out(slice(latent, -1, p.options.key_value_rank, p.rotated), scope().blueprint().options.tensor);
  return p.output(record_by_heads(scope(), "attention", {q, kv, shared_key}, p.heads * value_dim, [&] {
    const auto [plain_query, rotated_query] = split_columns(Parts::by_head(q, size), p.plain, p.rotated);
    const auto [plain_key, value] =
        split_columns(Parts::by_head(kv, p.plain + value_dim), p.plain, value_dim);
    const Tensor qkv = join_columns({p.with_rotated_first(plain_query, rotated_query),
                                     p.with_rotated_first(plain_key, Parts::by_head(shared_key, p.rotated)),
                                     Parts::flat(pad_columns(value, 0, size))});
    return Parts::flat(slice(Parts::by_head(p.attend(qkv), size), -1, 0, value_dim));
  }));
}

}  // namespace lockstep
