#include <cstring>

#include <lockstep/kernels/check/table.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

namespace lockstep::cases {
namespace {

// Random levels, every byte among them, under random scales of either sign and about this size.
Input random_blocks(const QuantizedMatrix& matrix, double scale_size) {
  Random random("blocks");
  Bytes bytes(matrix.spec().bytes());
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(static_cast<int>(256 * random.uniform()));
  for (size_t at = 0; at < matrix.rows * matrix.row_bytes(); at += block_bytes(matrix.format)) {
    std::memcpy(&bytes[at], encode({scale_size * random.normal()}, DType::f16).data(), kBlockScaleBytes);
  }
  return constant(DType::i32, decode(bytes, DType::i32));
}

// The host function stands for the format here: quantized_test.cpp holds it to the gguf package.
Values weights_of(const QuantizedMatrix& matrix, const Array& blocks) {
  std::vector<float> weights(matrix.rows * matrix.columns);
  dequantize(matrix.format, encode(blocks.values, DType::i32).data(), weights);
  return {weights.begin(), weights.end()};
}

Reference product_with(QuantizedMatrix matrix) {
  return [=](const Arrays& inputs) -> Results {
    const Values weights = weights_of(matrix, inputs[1]);
    Values y(inputs[0].spec.rows() * matrix.rows);
    for (int64_t at = 0; at < std::ssize(y); ++at) {
      const double* x = &inputs[0].values[at / matrix.rows * matrix.columns];
      const double* row = &weights[at % matrix.rows * matrix.columns];
      for (int64_t i = 0; i < matrix.columns; ++i) y[at] += x[i] * row[i];
      if (inputs.size() == 3) y[at] += inputs[2].values[at % matrix.rows];
    }
    return {y};
  };
}

void add_format_cases(Table& table, DType t, Quantization format, const char* label) {
  const auto restore = [&](const char* variant, int64_t rows, int64_t columns, double scale_size) {
    const QuantizedMatrix matrix{format, rows, columns};
    table
        .add(fmt::format("dequantize.{}_{}_to_{}", label, variant, name_of(t)), just(Dequantize(matrix, t)),
             {random_blocks(matrix, scale_size)},
             [=](const Arrays& inputs) { return Results{weights_of(matrix, inputs[0])}; })
        .within(kExact)
        .forward_only();
  };
  restore("one_block", 1, 32, 1);
  restore("subnormal_scales", 3, 96, 1e-5);
  restore("infinite_scales", 4, 64, 1e5);
  restore("many_blocks", 19, 928, 0.01);

  const QuantizedMatrix table_of_rows{format, 7, 96};
  table
      .add(fmt::format("dequantize.{}_rows_to_{}", label, name_of(t)), just(Dequantize(table_of_rows, t)),
           {random_blocks(table_of_rows, 0.01), constant(DType::i32, {6, -1, 0, 3, 7, 3, INT32_MAX})},
           [=](const Arrays& inputs) {
             const Values weights = weights_of(table_of_rows, inputs[0]);
             Values rows;
             for (const double id : inputs[1].values) {
               for (int i = 0; i < 96; ++i)
                 rows.push_back(id >= 0 && id < 7 ? weights[static_cast<int>(id) * 96 + i] : 0);
             }
             return Results{rows};
           })
      .within(kExact)
      .forward_only();

  const auto multiply = [&](const Shape& x, int64_t rows, DType result, bool has_bias) {
    const QuantizedMatrix matrix{format, rows, x.back()};
    std::vector<Input> inputs{normal(t, x), random_blocks(matrix, 0.01)};
    if (has_bias) inputs.push_back(normal(result, {rows}));
    table
        .add(fmt::format("quantized_product.{}_{}{}", label, rows, has_bias ? "_bias" : ""),
             just(QuantizedProduct(matrix, result)), inputs, product_with(matrix))
        .forward_only();
  };
  multiply({32}, 1, t, false);
  multiply({1, 1, 192}, 101, t, true);
  multiply({2, 96}, 7, DType::f32, true);
  multiply({2, 2, 352}, 50, DType::f32, false);
  multiply({5, 1120}, 5, t, true);  // more columns than a CPU panel or a CUDA block takes at once
  multiply({7, 64}, 6, t, false);
  multiply({kMostQuantizedProductRows, 32}, 9, t, true);
}

}  // namespace

void add_quantized_rows(Table& table, DType t) {
  add_format_cases(table, t, Quantization::q8_0, "q8_0");
  add_format_cases(table, t, Quantization::q4_0, "q4_0");
  table.pick_for_doctor({"dequantize.q8_0_many_blocks", "dequantize.q4_0_many_blocks",
                         "quantized_product.q8_0_101", "quantized_product.q4_0_101"});
}

}  // namespace lockstep::cases
