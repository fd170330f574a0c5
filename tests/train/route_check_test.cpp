#include <cmath>
#include <cstring>

#include <gmock/gmock.h>

#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/train/routes/difference.h>
#include <lockstep/train/routes/route_calls.h>
#include <lockstep/train/routes/trial_inputs.h>

namespace lockstep {
namespace {

/// Each value is `factor` times as large as the one a thousand places before.
std::vector<float> fading_wave(double factor) {
  std::vector<float> values(3000);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto at = static_cast<double>(i);
    values[i] = static_cast<float>(std::sin(at) * std::pow(factor, at / 1000));
  }
  return values;
}

std::optional<std::string> fp32_difference(const std::vector<float>& got, const std::vector<float>& wanted,
                                           DType precision) {
  return find_difference(std::as_bytes(std::span(got)), std::as_bytes(std::span(wanted)), DType::f32,
                         precision);
}

std::vector<float> rounded_through(DType dtype, std::vector<float> values) {
  std::vector<uint16_t> narrowed(values.size());
  convert(values.data(), DType::f32, narrowed.data(), dtype, values.size());
  convert(narrowed.data(), dtype, values.data(), DType::f32, values.size());
  return values;
}

TEST(RouteDifference, AllowsARoundingToTheOperandsTypeAndNoCoarserOne) {
  const std::vector<float> exact = fading_wave(1);
  EXPECT_EQ(fp32_difference(rounded_through(DType::bf16, exact), exact, DType::bf16), std::nullopt);
  EXPECT_EQ(fp32_difference(rounded_through(DType::f16, exact), exact, DType::f16), std::nullopt);
  EXPECT_NE(fp32_difference(rounded_through(DType::bf16, exact), exact, DType::f16), std::nullopt);
  // FP16 keeps as many digits as TF32.
  EXPECT_NE(fp32_difference(rounded_through(DType::f16, exact), exact, DType::f32), std::nullopt);
}

TEST(RouteDifference, FindsOneWrongElementAmongSmallOnes) {
  const std::vector<float> exact = fading_wave(0.3);
  for (const float wrong : {exact.back() + 0.03F, NAN, INFINITY}) {
    std::vector<float> got = exact;
    got.back() = wrong;
    EXPECT_THAT(fp32_difference(got, exact, DType::bf16),
                testing::Optional(testing::StartsWith("element 2999 ")));
  }
}

Instruction instruction_of(std::shared_ptr<const Op> op, const std::vector<TensorSpec>& inputs) {
  const std::vector<TensorSpec> outputs = op->infer(inputs);
  return {.op = std::move(op), .signature = {inputs, outputs, std::vector<bool>(outputs.size())}};
}

TEST(RouteCalls, AreTheSmallestAndLargestOfEachFamily) {
  Program program;
  for (const int64_t tokens : {256, 1024, 64, 512}) {
    std::vector<Instruction>& list = program.sections.emplace_back().instructions;
    const auto product = std::make_shared<MatMul>(Transpose::b, DType::bf16);
    const TensorSpec x{DType::bf16, {1, tokens, 48}};
    for (uint32_t layer = 0; layer < 3; ++layer) {
      list.push_back(instruction_of(product, {x, {DType::bf16, {24, 48}}}));  // it has no bias to fuse
      list.push_back(instruction_of(product, {x, {DType::bf16, {96, 48}}, {DType::bf16, {96}}}));
      list.push_back(instruction_of(
          std::make_shared<Attention>(AttentionOptions{.layout = {2, 2, 8}, .dropout = {0.1F, layer}}),
          {x, {DType::i32, {4}}}));
      list.push_back({.kind = Instruction::Kind::record});
    }
  }
  std::vector<std::string> results;
  for (const RouteCall& call : calls_to_check(program))
    results.push_back(to_string(call.signature.outputs[0]));
  EXPECT_THAT(results, testing::UnorderedElementsAre("bf16[1, 64, 96]", "bf16[1, 1024, 96]",
                                                     "bf16[1, 64, 16]", "bf16[1, 1024, 16]"));
}

TEST(RouteInputs, PackedRowsLieEndToEndAndEachStartsADocument) {
  constexpr int32_t kTokens = 1000;
  constexpr int32_t kLongest = 300;
  const Instruction call = instruction_of(
      std::make_shared<Attention>(
          AttentionOptions{.layout = {2, 2, 8}, .in_documents = true, .packing = {kLongest, 100}}),
      {{DType::bf16, {1, kTokens, 48}}, {DType::i32, {1, kTokens}}, {DType::i32, {20, PackedRow::kWords}}});
  const auto input = [&]<class Element>(size_t index, Element) {
    const std::vector<std::byte> bytes = trial_input(*call.op, call.signature, index);
    EXPECT_EQ(bytes.size(), call.signature.inputs[index].bytes());
    std::vector<Element> elements(bytes.size() / sizeof(Element));
    std::memcpy(elements.data(), bytes.data(), bytes.size());
    return elements;
  };
  const std::vector<int32_t> positions = input(1, int32_t());
  const std::vector<PackedRow> rows = input(2, PackedRow());

  int32_t end = 0;
  for (const PackedRow& row : rows) {
    ASSERT_EQ(row.first, end);
    ASSERT_THAT(row.length, testing::AllOf(testing::Ge(0), testing::Le(std::min(kLongest, kTokens - end))));
    for (int32_t token = row.first; token < row.first + row.length; ++token)
      EXPECT_TRUE(positions[token] == 0 ||
                  (token > row.first && positions[token] == positions[token - 1] + 1));
    end += row.length;
  }
  EXPECT_EQ(rows.front().length, kLongest);
  EXPECT_EQ(rows.back().length, 0);
  EXPECT_THAT(end, testing::AllOf(testing::Gt(kTokens / 2), testing::Lt(kTokens)));
  EXPECT_GT(std::count(positions.begin(), positions.begin() + kLongest, 0), 1);
}

}  // namespace
}  // namespace lockstep
