#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/ops/matmul/quantized.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

namespace lockstep {
namespace {

constexpr int kHalfBlock = kBlockWeights / 2;

void dequantize_block(Quantization format, const std::byte* block, std::span<float> weights) {
  float scale = 0;
  convert(block, DType::f16, &scale, DType::f32, 1);
  const std::byte* levels = block + kBlockScaleBytes;
  for (int i = 0; i < kBlockWeights; ++i) {
    const int level = format == Quantization::q8_0
                          ? std::to_integer<int8_t>(levels[i])
                          : (std::to_integer<int>(levels[i % kHalfBlock]) >> (i / kHalfBlock * 4) & 15) - 8;
    weights[i] = scale * static_cast<float>(level);
  }
}

}  // namespace

size_t QuantizedMatrix::row_bytes() const {
  if (rows <= 0 || columns <= 0 || columns % kBlockWeights != 0) {
    fail(Category::config,
         "a matrix of [{}, {}] cannot be quantized: it needs rows of a multiple of {} weights", rows, columns,
         kBlockWeights);
  }
  return static_cast<size_t>(columns / kBlockWeights * block_bytes(format));
}

TensorSpec QuantizedMatrix::spec() const {
  return {DType::i32, {ceil_div(rows * narrow<int64_t>(row_bytes()), sizeof(int32_t))}};
}

void dequantize(Quantization format, const std::byte* blocks, std::span<float> weights) {
  expect(weights.size() % kBlockWeights == 0, "whole blocks are dequantized");
  for (size_t first = 0; first < weights.size(); first += kBlockWeights, blocks += block_bytes(format)) {
    dequantize_block(format, blocks, weights.subspan(first, kBlockWeights));
  }
}

std::vector<TensorSpec> Dequantize::infer(std::span<const TensorSpec> inputs) const {
  const bool has_ids = inputs.size() == 2 && inputs[1].dtype == DType::i32;
  require((inputs.size() == 1 || has_ids) && inputs[0] == matrix.spec() && is_floating(dtype),
          fmt::format("blocks in {} and optional int32 ids, for a floating-point result",
                      to_string(matrix.spec())),
          inputs);
  Shape shape = has_ids ? inputs[1].shape : Shape{matrix.rows};
  shape.push_back(matrix.columns);
  return {{dtype, shape}};
}

std::optional<ShardingRule> Dequantize::sharding(const Signature& signature) const {
  if (signature.inputs.size() == 1) return ShardingRule::view();  // the blocks are placed as the matrix is
  return Embedding({}).sharding(signature);
}

std::vector<TensorSpec> QuantizedProduct::infer(std::span<const TensorSpec> inputs) const {
  require((inputs.size() == 2 || inputs.size() == 3) && inputs[1] == matrix.spec(),
          fmt::format("x, blocks in {} and an optional bias", to_string(matrix.spec())), inputs);
  const TensorSpec& x = inputs[0];
  require(is_floating(x.dtype) && (result == x.dtype || result == DType::f32),
          "a floating-point x, for a result of its type or fp32", inputs);
  require(x.columns() == matrix.columns && x.rows() > 0 && x.rows() <= kMostQuantizedProductRows,
          fmt::format("an x of 1 to {} rows and {} columns", kMostQuantizedProductRows, matrix.columns),
          inputs);
  require(inputs.size() == 2 || inputs[2] == TensorSpec{result, {matrix.rows}},
          "a bias like one row of the result", inputs);
  return {{result, x.with_columns(matrix.rows).shape}};
}

size_t QuantizedProduct::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) return 0;
  // x as FP32, and for each block of a row a vector, which is at most half as long.
  const TensorSpec& x = signature.inputs[0];
  return Scratch::bytes<float>(x.elements()) + Scratch::bytes<float>(x.columns() / 2);
}

double QuantizedProduct::flops(const Signature& signature) const {
  return 2 * static_cast<double>(signature.inputs[0].elements()) * static_cast<double>(matrix.rows);
}

}  // namespace lockstep
