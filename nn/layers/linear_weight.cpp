#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/nn/layers/linear_weight.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

LinearWeight::LinearWeight(const Scope& scope, ParameterSpec spec) : blueprint_(&scope.blueprint()) {
  const Tuning& tuning = scope.blueprint().options.tuning;
  const LogicalTensor& tensor = spec.pieces[0].tensor;
  is_table_ = tensor.is_table;
  const int64_t all_inputs = tensor.is_transposed ? tensor.height() : tensor.columns();
  if (tuning.quantizes(tensor.name) && (!tensor.is_table || tuning.quantizes_tables) &&
      all_inputs % kBlockWeights == 0) {
    // Blocks that moved with the layout would change the model.
    const int ranks = scope.blueprint().options.tensor.size();
    if (spec.shape[1] != all_inputs && all_inputs / kBlockWeights % ranks != 0) {
      fail(Category::config,
           "parallel.tensor is {}, but it must divide the {} quantized blocks in a row of {}", ranks,
           all_inputs / kBlockWeights, tensor.name);
    }
    spec.quantized =
        blocks_ = {tensor.is_table ? Quantization::q8_0 : *tuning.quantization, spec.shape[0], spec.shape[1]};
    for (Piece& piece : spec.pieces) piece.tensor.is_quantized = true;
  }
  weight_ = scope.blueprint().declare(std::move(spec));
}

Tensor LinearWeight::apply(Tensor x, Tensor bias, std::optional<DType> result, Where where) const {
  if (blocks_ && blueprint_->recording->sequences && x.spec().rows() <= kMostQuantizedProductRows)
    return record(QuantizedProduct(*blocks_, result.value_or(x.dtype())), {x, weight_, bias}, where)[0];
  const MatMul product(Transpose::b, result.value_or(x.dtype()), MatMul::Role::layer_forward);
  if (blocks_ && is_table_ && !bias) return apply_in_parts(product, x, where);
  return record(product, {x, matrix(x.dtype(), where), bias}, where)[0];
}

// Expanded whole, a table would take more memory than quantizing it has saved.
Tensor LinearWeight::apply_in_parts(const MatMul& product, Tensor x, Where where) const {
  constexpr int64_t kParts = 16;
  const int64_t height = round_up(ceil_div(blocks_->rows, kParts), kTensorCoreRows);
  std::vector<Tensor> results;
  for (int64_t first = 0; first < blocks_->rows; first += height) {
    const QuantizedMatrix part{blocks_->format, std::min(height, blocks_->rows - first), blocks_->columns};
    const int64_t words_before = first * narrow<int64_t>(part.row_bytes()) / 4;
    const Tensor expanded = record(Dequantize(part, x.dtype()),
                                   {Tensor(weight_).part(words_before, part.spec().shape)}, where)[0];
    results.push_back(record(product, {x, expanded}, where)[0]);
  }
  return concat(results, -1, where);
}

Tensor LinearWeight::rows(Tensor ids, VocabularyShard shard, Where where) const {
  if (!blocks_) return embed(weight_, ids, shard, where);
  expect(shard.first == 0, "a quantized table is whole, and its padding is zero");
  return record(Dequantize(*blocks_, blueprint_->options.precision), {weight_, ids}, where)[0];
}

Tensor LinearWeight::matrix(DType dtype, Where where) const {
  if (!blocks_) return weight_;
  const Tensor expanded = record(Dequantize(*blocks_, dtype), {weight_}, where)[0];
  expanded.graph().nodes.back().is_transient = true;
  return expanded;
}

}  // namespace lockstep
