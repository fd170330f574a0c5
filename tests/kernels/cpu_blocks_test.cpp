#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <lockstep/kernels/check/guarded_call.h>
#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/cpu/convolution/patch_tiling.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/convolution/convolution.h>
#include <lockstep/kernels/ops/experts/grouped_product.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

// The CPU's kernels at sizes that take several of their blocks, which the table's references are too slow
// for.
namespace lockstep::cases {
namespace {

using cpu::ProductUnit;

Bytes random_bytes(const TensorSpec& spec, const std::function<double(Random&)>& draw) {
  Random random(to_string(spec));
  Values values(spec.elements());
  for (double& value : values) value = draw(random);
  return encode(values, spec.dtype);
}

Call call_of(const Op& op, const std::vector<TensorSpec>& specs, std::vector<Bytes> inputs) {
  Call call{&op, {specs, op.infer(specs)}, std::move(inputs)};
  for (const TensorSpec& output : call.signature.outputs) call.outputs.emplace_back(output.bytes());
  call.signature.accumulates.resize(call.outputs.size());
  return call;
}

class CpuBlocks : public testing::TestWithParam<ProductUnit> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(0);
    if (cpu::native_bf16_unit() < GetParam())
      hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~HWY_AVX3);
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static std::vector<Bytes> run(const Call& call, int threads) {
    cpu::CpuDevice device(threads, cpu::kernel_table(), GetParam());
    return GuardedCall(device, call).run();
  }
};

// Sums of small integers are exact in FP32, in any order. So this compares with oneDNN's FP32 product,
// rounded once.
TEST_P(CpuBlocks, ProductsOfIntegersAreExactUntilTheyAreRoundedOnce) {
  const auto integer = [](Random& random) { return static_cast<int>(random.uniform() * 15) - 7; };
  const MatMul::Sizes sizes[] = {{611, 32, 37}, {37, 801, 35}, {101, 160, 1190}};
  for (const auto& [m, n, k] : sizes) {
    for (const Transpose transpose : {Transpose::none, Transpose::a, Transpose::b}) {
      const TensorSpec a{DType::f32, transpose == Transpose::a ? Shape{k, m} : Shape{m, k}};
      const TensorSpec b{DType::f32, transpose == Transpose::b ? Shape{n, k} : Shape{k, n}};
      const MatMul wide(transpose, DType::f32);
      Call exact = call_of(wide, {a, b}, {random_bytes(a, integer), random_bytes(b, integer)});
      const auto as = [](DType dtype, const Bytes& floats) {
        return encode(decode(floats, DType::f32), dtype);
      };
      for (const bool accumulates : {false, true}) {
        exact.signature.accumulates[0] = accumulates;
        exact.outputs[0] = random_bytes(exact.signature.outputs[0], integer);
        const Bytes wanted = run(exact, 1)[0];
        for (const DType result : {DType::f32, DType::bf16}) {
          const MatMul op(transpose, result);
          Call call = call_of(op, {{DType::bf16, a.shape}, {DType::bf16, b.shape}},
                              {as(DType::bf16, exact.inputs[0]), as(DType::bf16, exact.inputs[1])});
          call.signature.accumulates[0] = accumulates;
          call.outputs[0] = as(result, exact.outputs[0]);
          EXPECT_TRUE(decode(run(call, accumulates ? 1 : 4)[0], result) == decode(as(result, wanted), result))
              << to_string(a) << " by " << to_string(b) << " to " << to_string(call.signature.outputs[0])
              << (accumulates ? ", accumulating" : "");
        }
      }
    }
  }
}

TEST_P(CpuBlocks, ProductsOfFewRowsAreExactOnIntegers) {
  const auto integer = [](Random& random) { return static_cast<int>(random.uniform() * 15) - 7; };
  const MatMul::Sizes sizes[] = {{1, 70, 1}, {3, 1, 33}, {4, 33, 64}, {7, 131, 301}, {32, 67, 256}};
  for (const auto& [m, n, k] : sizes) {
    ASSERT_TRUE(cpu::has_few_rows({m, n, k}));
    for (const DType dtype : {DType::f32, DType::bf16}) {
      const std::vector<TensorSpec> specs{{dtype, {m, k}}, {dtype, {n, k}}};
      const MatMul op(Transpose::b, DType::f32);
      const Call call =
          call_of(op, specs, {random_bytes(specs[0], integer), random_bytes(specs[1], integer)});
      const Values a = decode(call.inputs[0], dtype);
      const Values b = decode(call.inputs[1], dtype);
      Values wanted(m * n);
      for (int64_t at = 0; at < m * n; ++at) {
        for (int64_t i = 0; i < k; ++i) wanted[at] += a[at / n * k + i] * b[at % n * k + i];
      }
      EXPECT_TRUE(decode(run(call, 3)[0], DType::f32) == wanted)
          << to_string(specs[0]) << " by " << to_string(specs[1]);
    }
  }
}

TEST_P(CpuBlocks, AnExpertsBitsDoNotDependOnTheThreadsThatShareItsRows) {
  GroupedProduct op(1, Transpose::b);
  op.ignores_threads = true;
  const auto normal = [](Random& random) { return random.normal(); };
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const std::vector<TensorSpec> specs{{DType::i32, {3}}, {dtype, {60, 320}}, {dtype, {2, 200, 320}}};
    const Call call = call_of(
        op, specs,
        {encode({0, 50, 60}, DType::i32), random_bytes(specs[1], normal), random_bytes(specs[2], normal)});
    EXPECT_TRUE(run(call, 1) == run(call, 4));
  }
}

TEST_P(CpuBlocks, AProductWithItsOwnTransposeIsRightOnBothSidesOfTheDiagonal) {
  constexpr int64_t kRows = 333;
  constexpr int64_t kTerms = 40;
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const TensorSpec spec{dtype, {kRows, kTerms}};
    const Bytes x =
        random_bytes(spec, [](Random& random) { return static_cast<int>(random.uniform() * 5) - 2; });
    const Values values = decode(x, dtype);
    Values wanted(kRows * kRows);
    for (int64_t at = 0; at < kRows * kRows; ++at) {
      for (int64_t k = 0; k < kTerms; ++k)
        wanted[at] += values[at / kRows * kTerms + k] * values[at % kRows * kTerms + k];
    }
    const MatMul op(Transpose::b, dtype);
    const Signature signature = call_of(op, {spec, spec}, {}).signature;
    cpu::CpuDevice device(2, cpu::kernel_table(), GetParam());
    const size_t room = op.workspace_bytes(signature, device.target());
    const Memory workspace = device.allocate(room + 1);
    Bytes result = encode(Values(wanted.size(), NAN), dtype);
    const std::array<const void*, 2> inputs{x.data(), x.data()};
    const std::array<void*, 1> outputs{result.data()};
    device.compile(op, signature)({inputs, outputs, {workspace.get(), room}});
    EXPECT_TRUE(decode(result, dtype) == wanted);
  }
}

/// x, the weight and y, each of which is the sum of the products of the other two.
std::array<Values, 3> convolved(const ConvShape& shape, const std::array<Values, 3>& given) {
  const auto& [batch, channels, filters, groups, height, width] = shape;
  const auto& [x, weight, y] = given;
  std::array sums{Values(x.size()), Values(weight.size()), Values(y.size())};
  for (int64_t out = 0; out < shape.y_elements(); ++out) {
    const auto pixel = static_cast<int>(out / filters);
    for (int tap = 0; tap < shape.taps(); ++tap) {
      const int row = height.source(pixel / width.output % height.output, tap / width.kernel);
      const int column = width.source(pixel % width.output, tap % width.kernel);
      if (row < 0 || row >= height.input || column < 0 || column >= width.input) continue;
      const int64_t image = pixel / width.output / height.output;
      int64_t in = ((image * height.input + row) * width.input + column) * channels;
      int64_t at = out % filters * channels * shape.taps() + tap;
      for (int channel = 0; channel < channels; ++channel, ++in, at += shape.taps()) {
        sums[0][in] += weight[at] * y[out];
        sums[1][at] += x[in] * y[out];
        sums[2][out] += x[in] * weight[at];
      }
    }
  }
  return sums;
}

TEST_P(CpuBlocks, ConvolutionsOfIntegersAreExactWhereTheirPatchesAreCut) {
  const auto integer = [](Random& random) { return static_cast<int>(random.uniform() * 7) - 3; };
  const Convolution forward({.stride = {2, 1}, .padding = 2});
  const auto specs = [](DType dtype) {
    return std::vector<TensorSpec>{{dtype, {2, 61, 39, 19}}, {dtype, {32, 19, 5, 5}}};
  };
  const ConvProblem problem = forward.problem(specs(DType::f32));
  const ConvShape& shape = problem.shape;
  ASSERT_TRUE(cpu::PatchTiling::suits(shape) && cpu::PatchTiling(problem).parts == 3);
  const std::array shapes{shape.x(), shape.weight(), shape.y()};
  std::array<Values, 3> given;
  for (size_t i = 0; i < 3; ++i)
    given[i] = decode(random_bytes({DType::f32, shapes[i]}, integer), DType::f32);
  const std::array<Values, 3> wanted = convolved(shape, given);

  for (const DType dtype : {DType::f32, DType::bf16}) {
    const auto check = [&](const Op& op, size_t first, size_t second, size_t result) {
      const Call call = call_of(op, {{dtype, shapes[first]}, {dtype, shapes[second]}},
                                {encode(given[first], dtype), encode(given[second], dtype)});
      const DType stored = call.signature.outputs[0].dtype;
      EXPECT_TRUE(decode(run(call, 3)[0], stored) == rounded(wanted[result], stored)) << op.name();
    };
    check(forward, 0, 1, 2);
    check(ConvolutionBackward(ConvPass::input_gradient, shape), 2, 1, 0);
    check(ConvolutionBackward(ConvPass::weight_gradient, shape), 2, 0, 1);
  }
}

TEST_P(CpuBlocks, APackedRowHasTheBitsOfTheRowAloneOnAnyThreads) {
  constexpr int kBefore = 7;
  constexpr int kLength = 530;
  constexpr int kTokens = kBefore + kLength + 3;
  const DType dtype = GetParam() == ProductUnit::fma ? DType::f32 : DType::bf16;
  const auto normal = [](Random& random) { return random.normal(); };
  const Bytes all_qkv = random_bytes({dtype, {kTokens, 32}}, normal);
  const Bytes all_dout = random_bytes({dtype, {kTokens, 16}}, normal);
  const auto long_row_of = [](const Bytes& all) {
    const int64_t token_bytes = std::ssize(all) / kTokens;
    return Bytes(all.begin() + kBefore * token_bytes, all.begin() + (kBefore + kLength) * token_bytes);
  };

  for (const bool bidirectional : {false, true}) {
    const auto out_and_dqkv = [&](const Bytes& qkv, const Bytes& dout, const Values& table, int threads) {
      const AttentionOptions options{.layout = {2, 1, 8},
                                     .scale = 0.3F,
                                     .bidirectional = bidirectional,
                                     .packing = {table.empty() ? 0 : 1000}};
      const auto run_with_table = [&](const Op& op, std::vector<TensorSpec> specs,
                                      std::vector<Bytes> inputs) {
        if (!table.empty()) {
          specs.push_back({DType::i32, {2, PackedRow::kWords}});
          inputs.push_back(encode(table, DType::i32));
        }
        return run(call_of(op, specs, std::move(inputs)), threads);
      };
      const int64_t tokens = table.empty() ? kLength : kTokens;
      const TensorSpec spec{dtype, {1, tokens, 32}};
      const TensorSpec out = spec.with_columns(16);
      const std::vector<Bytes> forward = run_with_table(Attention(options), {spec}, {qkv});
      return std::pair(forward[0], run_with_table(AttentionBackward(options),
                                                  {spec, out, {DType::f32, {1, 2, tokens}}, out},
                                                  {qkv, forward[0], forward[1], dout})[0]);
    };
    const auto [out, dqkv] = out_and_dqkv(all_qkv, all_dout, {0, kBefore, 0, kBefore, kLength, 1}, 3);
    const auto [out_alone, dqkv_alone] = out_and_dqkv(long_row_of(all_qkv), long_row_of(all_dout), {}, 1);
    EXPECT_TRUE(long_row_of(out) == out_alone);
    EXPECT_TRUE(long_row_of(dqkv) == dqkv_alone);
  }
}

INSTANTIATE_TEST_SUITE_P(Units, CpuBlocks,
                         testing::Values(ProductUnit::fma, ProductUnit::bf16_dot, ProductUnit::amx));

}  // namespace
}  // namespace lockstep::cases
