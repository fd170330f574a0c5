#pragma once

#include <cstddef>
#include <span>

#include <lockstep/core/graph/op.h>

// Weights in GGUF's block formats. A block is 32 neighbours in a row: an fp16 scale, then their levels.
namespace lockstep {

enum class Quantization {
  q8_0,  ///< A weight is scale · level, and a level is a signed byte.
  q4_0,  ///< A weight is scale · (level - 8). Byte i holds level i in its low half and i + 16 in its high.
};

constexpr int kBlockWeights = 32;
constexpr int kBlockScaleBytes = 2;

constexpr int block_bytes(Quantization format) {
  return kBlockScaleBytes + (format == Quantization::q8_0 ? kBlockWeights : kBlockWeights / 2);
}

struct QuantizedMatrix {
  Quantization format = Quantization::q8_0;
  int64_t rows = 0;
  int64_t columns = 0;  ///< A multiple of kBlockWeights.

  size_t row_bytes() const;

  /// An int32 vector that holds the rows' blocks end to end, padded to a whole word.
  TensorSpec spec() const;
};

/// Convert whole blocks in host memory, of any alignment. The bytes and values are those of the `gguf`
/// Python package.
void quantize(Quantization format, std::span<const float> weights, std::byte* blocks);
void dequantize(Quantization format, const std::byte* blocks, std::span<float> weights);

/// (blocks, [int32 ids]) -> the matrix [rows, columns] as a floating-point type, or else each id's row of it.
/// An id that has no row gives zeros.
struct Dequantize final : Op {
  Dequantize(QuantizedMatrix matrix, DType dtype) : matrix(matrix), dtype(dtype) {}

  std::string_view name() const override { return "dequantize"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;

  QuantizedMatrix matrix;
  DType dtype;
};

/// For more rows of x than this, use Dequantize and MatMul.
constexpr int64_t kMostQuantizedProductRows = 16;

/// (x [..., columns], blocks, [bias]) -> x · matrixᵀ + bias, for the few rows of a generation step. It reads
/// the blocks once, leaves x as it is, and sums in FP32. The result has x's type or is FP32, and the bias has
/// the type and size of one of its rows. It has no gradient rule.
struct QuantizedProduct final : Op {
  QuantizedProduct(QuantizedMatrix matrix, DType result) : matrix(matrix), result(result) {}

  std::string_view name() const override { return "quantized_product"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::along(signature, {-1});
  }
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  double flops(const Signature& signature) const override;

  QuantizedMatrix matrix;
  DType result;
};

}  // namespace lockstep
