#include <lockstep/kernels/ops/experts/grouped_product.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/expert_linear.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

/// Some experts' part of a tensor whose first axis counts them: [experts · outputs, inputs], or a vector.
ParameterSpec share_of_stack(LogicalTensor tensor, Range own) {
  tensor.is_stack = true;
  const int64_t height = tensor.height();
  const int64_t columns = tensor.columns();
  ParameterSpec spec{.shape = {own.count * height, columns},
                     .pieces = {{tensor, {{own.first * height, own.count * height}, {0, columns}}}}};
  if (tensor.shape.size() == 2) spec.shape = {own.count * columns};
  if (tensor.is_transposed) {
    spec = {.shape = {own.count * columns, height}};
    for (int64_t i = 0; i < own.count; ++i)
      spec.pieces.push_back(
          {tensor, {{(own.first + i) * height, height}, {0, columns}}, i * height * columns});
  }
  spec.placement = Placement::sharded(0, {{spec.shape[0] / own.count * tensor.shape[0], spec.shape[0]}});
  return spec;
}

}  // namespace

ExpertLinear::ExpertLinear(const Scope& layer, int64_t inputs, int64_t outputs, Range own,
                           const MixtureOfExperts::Options& options)
    : scope_(layer) {
  Blueprint& blueprint = layer.blueprint();
  const int64_t experts = options.experts;
  const bool is_transposed = options.clamped_gate.has_value();
  const Shape shape = is_transposed ? Shape{experts, inputs, outputs} : Shape{experts, outputs, inputs};
  weight_ = {layer, share_of_stack({layer.path(), shape, options.init, is_transposed}, own)};
  if (options.bias)
    bias_ = blueprint.declare(share_of_stack({layer.path() + "_bias", {experts, outputs}}, own));

  const Tuning& tuning = blueprint.options.tuning;
  if (!tuning.adapts(layer.path())) return;
  const int64_t rank = tuning.lora->rank;
  down_ = blueprint.declare(share_of_stack(
      {layer.path() + std::string(kLoraDown), {experts, rank, inputs}, lora_down_init(inputs)}, own));
  up_ =
      blueprint.declare(share_of_stack({layer.path() + std::string(kLoraUp), {experts, outputs, rank}}, own));
}

Tensor ExpertLinear::operator()(const SortedRows& rows, Tensor x, Tensor bias_factors) const {
  const ModuleScope inside(x.graph(), scope_.path());
  GroupedWeights weights{weight_.matrix(x.dtype()),
                         Recording::of(scope_).uses_adapters ? down_ : Parameter()};
  if (weights.down) weights.up = Tensor(up_) * scope_.blueprint().options.tuning.lora->scale();
  if (const Tensor bias = bias_) {
    weights.bias_factors = bias_factors;
    weights.bias = pad_columns(reshape(bias, {-1, 1}), 0, kBiasColumns);
  }
  return grouped_linear(rows, x, weights);
}

}  // namespace lockstep
