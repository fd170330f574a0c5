#include <lockstep/core/arithmetic.h>
#include <lockstep/kernels/dropout.h>
#include <lockstep/kernels/embedding.h>
#include <lockstep/kernels/norm.h>
#include <lockstep/nn/layers.h>

namespace lockstep {

LayerNorm::LayerNorm(const Scope& scope, int64_t width, double epsilon)
    : Module(scope),
      gain_(scope.replicated("weight", {width}, {.mean = 1})),
      bias_(scope.replicated("bias", {width}, {})),
      epsilon_(static_cast<float>(epsilon)) {}

Tensor LayerNorm::forward(Tensor x) const {
  return layer_norm(x, gain_, bias_, epsilon_);
}

RmsNorm::RmsNorm(const Scope& scope, int64_t width, double epsilon)
    : Module(scope),
      gain_(scope.replicated("weight", {width}, {.mean = 1})),
      epsilon_(static_cast<float>(epsilon)) {}

Tensor RmsNorm::forward(Tensor x) const {
  return rms_norm(x, gain_, epsilon_);
}

DropoutLayer::DropoutLayer(const Scope& scope, double probability)
    : Module(scope), site_(scope.dropout_site(probability)) {}

Tensor DropoutLayer::forward(Tensor x) const {
  return dropout(x, site_, scope().recording().dropout_counters);
}

PositionEmbedding::PositionEmbedding(const Scope& scope, int64_t positions, int64_t width, float deviation)
    : Module(scope),
      table_(scope.replicated("weight", {positions, width}, {.deviation = deviation})),
      positions_(narrow<int32_t>(positions)) {}

Tensor PositionEmbedding::forward(Tensor tokens) const {
  if (const Tensor given = scope().recording().positions) return embed(table_, given, {0, positions_});
  const TensorSpec& spec = tokens.spec();
  expect(spec.columns() <= positions_, "the model has a vector for every position");
  const auto count_along_rows = [spec](void* elements) {
    for (int64_t i = 0; i < spec.elements(); ++i)
      static_cast<int32_t*>(elements)[i] = static_cast<int32_t>(i % spec.columns());
  };
  return embed(table_, scope().constant(tokens.graph(), "positions", spec, count_along_rows),
               {0, positions_});
}

}  // namespace lockstep
