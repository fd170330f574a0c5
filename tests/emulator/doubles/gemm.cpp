#include "emulator/doubles/gemm.h"

#include <bit>
#include <vector>

#include "emulator/gpu/numbers.h"

namespace lockstep::emulator {
namespace {

size_t offset_of_column(const Layout& layout, size_t column) {
  return column * layout.leading_dimension * size_of(layout.type);
}

/// op(one matrix of the batch) as dense column-major floats.
std::vector<float> unpack(const void* batch, int32_t index, const Layout& layout, bool transpose) {
  const std::byte* matrix = static_cast<const std::byte*>(batch) + layout.offset_of_matrix(index);
  std::vector<float> dense(layout.rows * layout.columns);
  for (size_t column = 0; column < layout.columns; ++column) {
    read_floats(layout.type, matrix + offset_of_column(layout, column), layout.rows,
                &dense[column * layout.rows]);
  }
  if (!transpose) return dense;
  std::vector<float> transposed(dense.size());
  for (size_t column = 0; column < layout.columns; ++column) {
    for (size_t row = 0; row < layout.rows; ++row) {
      transposed[column + row * layout.columns] = dense[row + column * layout.rows];
    }
  }
  return transposed;
}

void truncate_to_tf32(std::vector<float>& values) {
  for (float& value : values) value = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffffe000);
}

}  // namespace

size_t Layout::offset_of_matrix(int32_t index) const {
  return static_cast<size_t>(index * batch_stride) * size_of(type);
}

size_t Layout::bytes() const {
  return offset_of_matrix(batch_count - 1) + offset_of_column(*this, columns - 1) + rows * size_of(type);
}

void Gemm::run() const {
  for (int32_t index = 0; index < d_layout.batch_count; ++index) run_one(index);
}

void Gemm::run_one(int32_t index) const {
  std::vector<float> left = unpack(a, index, a_layout, transpose_a);
  std::vector<float> right = unpack(b, index, b_layout, transpose_b);
  if (tf32) {
    truncate_to_tf32(left);
    truncate_to_tf32(right);
  }
  const size_t m = d_layout.rows;
  const size_t k = left.size() / m;
  const auto addend =
      beta == 0 ? std::vector<float>(m * d_layout.columns) : unpack(c, index, c_layout, false);
  std::vector<float> offsets(m);
  if (bias != nullptr) read_floats(d_layout.type, bias, m, offsets.data());

  std::vector<float> sums;
  for (size_t column = 0; column < d_layout.columns; ++column) {
    sums.assign(m, 0);
    for (size_t inner = 0; inner < k; ++inner) {
      const float factor = right[inner + column * k];
      for (size_t row = 0; row < m; ++row) sums[row] += left[row + inner * m] * factor;
    }
    for (size_t row = 0; row < m; ++row) {
      sums[row] = alpha * sums[row] + beta * addend[row + column * m] + offsets[row];
    }
    write_floats(
        d_layout.type, sums.data(), m,
        static_cast<std::byte*>(d) + d_layout.offset_of_matrix(index) + offset_of_column(d_layout, column));
  }
}

}  // namespace lockstep::emulator
