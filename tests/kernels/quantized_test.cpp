#include <cmath>
#include <cstring>
#include <fstream>

#include <gtest/gtest.h>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

namespace lockstep::test {
namespace {

template <class T>
std::vector<T> from_hexadecimal(const std::string& digits) {
  std::vector<uint8_t> bytes(digits.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::stoi(digits.substr(2 * i, 2), nullptr, 16);
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

// tests/reference/make_quantized.py writes the table.
TEST(Quantize, GivesTheBitsOfTheGgufPackage) {
  std::ifstream table(LOCKSTEP_QUANTIZED_TABLE);
  int lines = 0;
  for (std::string name, label, weights, block, restored;
       table >> name >> label >> weights >> block >> restored; ++lines) {
    SCOPED_TRACE(fmt::format("{} as {}", name, label));
    const Quantization format = label == "q8_0" ? Quantization::q8_0 : Quantization::q4_0;
    std::vector<std::byte> bytes(block_bytes(format));
    quantize(format, from_hexadecimal<float>(weights), bytes.data());
    EXPECT_EQ(bytes, from_hexadecimal<std::byte>(block));

    std::vector<float> values(kBlockWeights);
    dequantize(format, from_hexadecimal<std::byte>(block).data(), values);
    std::vector<uint32_t> bits(values.size());
    std::memcpy(bits.data(), values.data(), values.size() * sizeof(float));
    EXPECT_EQ(bits, from_hexadecimal<uint32_t>(restored));
  }
  EXPECT_EQ(lines, 32);
}

TEST(Quantize, ANanSpoilsItsOwnBlockOnly) {
  for (const Quantization format : {Quantization::q8_0, Quantization::q4_0}) {
    std::vector<float> weights(64, 127);
    weights[7] = NAN;
    std::vector<std::byte> blocks(QuantizedMatrix{format, 1, 64}.row_bytes());
    quantize(format, weights, blocks.data());
    dequantize(format, blocks.data(), weights);
    for (int i = 0; i < 64; ++i) EXPECT_TRUE(i < 32 ? std::isnan(weights[i]) : weights[i] == 127) << i;
  }
}

TEST(Quantize, TakesWholeBlocks) {
  std::vector<float> weights(33);
  std::vector<std::byte> blocks(68);
  EXPECT_THROW(quantize(Quantization::q8_0, weights, blocks.data()), Error);
  EXPECT_THROW(dequantize(Quantization::q8_0, blocks.data(), weights), Error);
}

TEST(QuantizedMatrix, IsItsBlocksInWholeWords) {
  EXPECT_EQ((QuantizedMatrix{Quantization::q8_0, 3, 96}.row_bytes()), 102);
  EXPECT_EQ((QuantizedMatrix{Quantization::q8_0, 3, 96}.spec()), (TensorSpec{DType::i32, {77}}));
  EXPECT_EQ((QuantizedMatrix{Quantization::q4_0, 2, 32}.spec()), (TensorSpec{DType::i32, {9}}));
  EXPECT_THROW((QuantizedMatrix{Quantization::q4_0, 2, 48}.spec()), Error);
  EXPECT_THROW((QuantizedMatrix{Quantization::q4_0, 0, 32}.spec()), Error);
}

TEST(ShapeRules, QuantizedOpsTakeTheirMatrixAndFewRows) {
  using Inputs = std::vector<TensorSpec>;
  const QuantizedMatrix matrix{Quantization::q4_0, 5, 64};
  const TensorSpec blocks = matrix.spec();
  EXPECT_THROW(Dequantize(matrix, DType::i32).infer(Inputs{blocks}), Error);
  EXPECT_THROW(Dequantize({Quantization::q8_0, 5, 64}, DType::f32).infer(Inputs{blocks}), Error);

  const QuantizedProduct product(matrix, DType::bf16);
  const TensorSpec x{DType::bf16, {2, 8, 64}};
  EXPECT_EQ(product.infer(Inputs{x, blocks}), (Inputs{{DType::bf16, {2, 8, 5}}}));
  EXPECT_THROW(product.infer(Inputs{{DType::bf16, {kMostQuantizedProductRows + 1, 64}}, blocks}), Error);
  EXPECT_THROW(product.infer(Inputs{{DType::bf16, {1, 32}}, blocks}), Error);
  EXPECT_THROW(product.infer(Inputs{{DType::f16, {1, 64}}, blocks}), Error);
  EXPECT_THROW(product.infer(Inputs{x, {DType::i32, {44}}}), Error);
  EXPECT_THROW(product.infer(Inputs{x, blocks, {DType::f32, {5}}}), Error);
  EXPECT_THROW(product.infer(Inputs{x, blocks, {DType::bf16, {4}}}), Error);
}

}  // namespace
}  // namespace lockstep::test
