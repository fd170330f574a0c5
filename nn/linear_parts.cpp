#include <cmath>

#include <lockstep/kernels/matmul.h>
#include <lockstep/nn/linear_parts.h>

namespace lockstep {

LinearWeight::LinearWeight(const Scope& scope, ParameterSpec spec) : blueprint_(&scope.blueprint()) {
  const Tuning& tuning = scope.blueprint().options.tuning;
  const LogicalTensor& tensor = spec.pieces[0].tensor;
  const int64_t all_inputs = tensor.is_transposed ? tensor.rows() : tensor.columns();
  if (tuning.quantization && tuning.freezes(tensor.name) && all_inputs % kBlockWeights == 0) {
    // Blocks that moved with the layout would change the model.
    const int ranks = scope.blueprint().options.tensor.size();
    if (spec.shape[1] != all_inputs && all_inputs / kBlockWeights % ranks != 0) {
      fail(Category::config,
           "parallel.tensor is {}, but it must divide the {} quantized blocks in a row of {}", ranks,
           all_inputs / kBlockWeights, tensor.name);
    }
    spec.blocks = blocks_ = {*tuning.quantization, spec.shape[0], spec.shape[1]};
    for (Piece& piece : spec.pieces) piece.tensor.is_quantized = true;
  }
  weight_ = scope.blueprint().declare(std::move(spec));
}

Tensor LinearWeight::apply(Tensor x, Tensor bias, Where where) const {
  if (!blocks_) return linear(x, weight_, bias, where);
  if (blueprint_->recording.cache && x.spec().rows() <= kMostQuantizedProductRows) {
    return record(QuantizedProduct(*blocks_, x.dtype()), {x, weight_, bias}, where)[0];
  }
  const Tensor matrix = record(Dequantize(*blocks_, x.dtype()), {weight_}, where)[0];
  x.graph().nodes.back().is_transient = true;
  return linear(x, matrix, bias, where);
}

Adapter::Adapter(const Scope& layer, const Share& share)
    : path_(layer.path() + ".lora"), scale_(layer.blueprint().options.tuning.lora->scale()) {
  const int64_t rank = layer.blueprint().options.tuning.lora->rank;
  const bool is_row_layer = share.columns.has_value();

  // A has the variance of PEFT's. B starts at zero, so the model starts as it was.
  const float deviation = 1 / std::sqrt(3 * static_cast<float>(share.inputs));
  const LogicalTensor down{layer.path() + std::string(kLoraDown), {rank, share.inputs}, {0, deviation}};
  const Range columns = share.columns.value_or(Range{0, share.inputs});
  down_ = layer.blueprint().declare(
      {{rank, columns.count}, {{down, {{0, rank}, columns}}}, is_row_layer, !is_row_layer});

  const LogicalTensor up{layer.path() + std::string(kLoraUp), {share.outputs, rank}};
  ParameterSpec spec{{0, rank}, {}, !is_row_layer, is_row_layer};
  for (const Range& rows : is_row_layer ? std::vector{Range{0, share.outputs}} : share.rows) {
    spec.pieces.push_back({up, {rows, {0, rank}}, spec.shape[0] * rank});
    spec.shape[0] += rows.count;
  }
  up_ = layer.blueprint().declare(std::move(spec));
}

Tensor Adapter::operator()(Tensor x) const {
  const ModuleScope inside(x.graph(), path_);
  return linear(linear(x, down_) * scale_, up_);
}

}  // namespace lockstep
