#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/norm/norm.h>
#include <lockstep/kernels/ops/reduction/text_pooling.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/layers/layers.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

LayerNorm::LayerNorm(const Scope& scope, int64_t width, double epsilon)
    : Module(scope),
      gain_(scope.parameter("weight", {width}, Init::constant(1))),
      bias_(scope.parameter("bias", {width}, Init::constant(0))),
      epsilon_(static_cast<float>(epsilon)) {}

Tensor LayerNorm::forward(Tensor x) const {
  return layer_norm(x, gain_, bias_, epsilon_);
}

RmsNorm::RmsNorm(const Scope& scope, int64_t width, double epsilon, double gain_offset)
    : Module(scope),
      gain_(scope.parameter("weight", {width}, Init::constant(1 - gain_offset))),
      epsilon_(static_cast<float>(epsilon)),
      gain_offset_(static_cast<float>(gain_offset)) {}

Tensor RmsNorm::forward(Tensor x) const {
  return rms_norm(x, gain_, epsilon_, gain_offset_);
}

DropoutLayer::DropoutLayer(const Scope& scope, double probability, int64_t features)
    : Module(scope),
      probability_(static_cast<float>(probability)),
      site_(scope.blueprint().dropout_site(probability).id),
      features_(features) {}

Tensor DropoutLayer::forward(Tensor x) const {
  Recording& recording = Recording::of(scope());
  const DropoutSite site = recording.use({probability_, site_});
  if (!site.active() || !recording.dropout_counters) return x;
  if (features_ > 0) {
    ShardingRule rule = ShardingRule::view();
    rule.whole_columns = features_;
    x = record(Annotation("dropout", rule), {x})[0];
  }
  if (!recording.packed) return dropout(x, site, recording.dropout_counters);

  // A packed pass has room for at least two texts, so the first axis tells what x's rows are.
  const bool has_tokens = x.size(0) == 1;
  const Tensor places = has_tokens ? recording.packed->token_places : recording.packed->text_places;
  if (x.size(has_tokens ? 1 : 0) != places.size(0))
    refuse_call(x.graph(), "dropout", "its rows are neither the tokens nor the texts", Where::current());
  return record(PackedDropout(site, x.spec().elements() / places.size(0)),
                {x, recording.dropout_counters, places})[0];
}

EmbeddingTable::EmbeddingTable(const Scope& scope, int64_t rows, int64_t width, double deviation,
                               int first_row)
    : Module(scope),
      table_(scope.blueprint().declare(ParameterSpec::replicated({.name = (scope / "weight").path(),
                                                                  .shape = {rows, width},
                                                                  .init = Init::normal(deviation),
                                                                  .is_table = true}))),
      first_row_(first_row) {}

Tensor EmbeddingTable::forward(Tensor indices) const {
  const Tensor table = table_;
  return embed(table, indices, {-first_row_, narrow<int32_t>(table.size(0))});
}

PositionEmbedding::PositionEmbedding(const Scope& scope, int64_t positions, int64_t width, double deviation,
                                     int first_row)
    : Module(scope),
      table_(scope, first_row + positions, width, deviation, first_row),
      positions_(positions) {}

Tensor PositionEmbedding::forward(Tensor tokens) const {
  Recording& recording = Recording::of(scope());
  if (const Tensor given = recording.positions) return table_(recording.own_part(given));
  if (const auto& packed = recording.packed) return table_(recording.own_part(packed->positions));
  const TensorSpec spec{DType::i32, tokens.shape()};
  if (spec.columns() > positions_) {
    fail(Category::config, "{} has {} positions, but a sample has {} tokens", scope().path(), positions_,
         spec.columns());
  }
  return table_(recording.constant("positions", spec, [spec](void* elements) {
    for (int64_t i = 0; i < spec.elements(); ++i)
      static_cast<int32_t*>(elements)[i] = static_cast<int32_t>(i % spec.columns());
  }));
}

TextPooling::TextPooling(const Scope& scope, TextPoolingKind kind) : Module(scope), kind_(kind) {}

Tensor TextPooling::forward(Tensor x) const {
  const Tensor texts = Recording::of(scope()).texts;
  if (!texts) refuse_call(x.graph(), "TextPooling", "the model does not read texts", Where::current());
  return record(PoolTexts(kind_), {x, texts})[0];
}

AllSamples::AllSamples(const Scope& scope) : Module(scope) {
  scope.blueprint().coupling = {scope.path(), /*in_evaluation=*/true};
}

Tensor AllSamples::forward(Tensor x) const {
  const Axis replicas = scope().blueprint().options.data;
  if (Recording::of(scope()).packed && x.size(0) == 1)
    refuse_call(x.graph(), "AllSamples", "its rows are not the texts", Where::current());
  if (!is_floating(x.dtype())) x = cast(x, DType::f32);
  if (replicas.size() == 1) return x;
  const auto sum_own_rows = [replicas](Backward& pass) {
    pass.add_gradient(1, reduce_scatter(pass.output_gradient(), replicas));
  };
  const auto gathers_rows = [](const Signature& signature) {
    ShardingRule rule = ShardingRule::along(signature, {0});
    rule.inputs[0].at(0) = ShardingRule::kGathered;
    return rule;
  };
  return record_manually("all_samples", {x}, gathers_rows, [&] {
    const Tensor stack = with_gradient(all_gather(detach(x), replicas), {x}, sum_own_rows);
    Shape shape = x.shape();
    shape.at(0) *= replicas.size();
    // Rotated in this way, so that all replicas record the same ops.
    return reshape(slice(concat({stack, stack}, 0), 0, replicas.index, replicas.size()), shape);
  });
}

}  // namespace lockstep
