#include "emulator/gpu/tensor_cores.h"

#include <cstring>

#include "emulator/gpu/banks.h"
#include "emulator/gpu/numbers.h"
#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

struct LoadOperands {
  const void* row;
  uint32_t* pairs;
};

template <bool Transposed>
void execute_load(const LaneOperands& lanes) {
  uint16_t rows[kWarpSize][8];
  SharedAccess access{.bytes = sizeof(rows[0])};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    access.addresses[lane] = static_cast<LoadOperands*>(lanes[lane])->row;
    std::memcpy(rows[lane], access.addresses[lane], access.bytes);
  }
  gpu().counts.bank_conflicts += access.conflicts();
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int row = lane / 4;
    const int column = lane % 4 * 2;
    for (int first = 0; first < kWarpSize; first += 8) {
      const uint32_t low = Transposed ? rows[first + column][row] : rows[first + row][column];
      const uint32_t high = Transposed ? rows[first + column + 1][row] : rows[first + row][column + 1];
      static_cast<LoadOperands*>(lanes[lane])->pairs[first / 8] = high << 16 | low;
    }
  }
}

struct MmaOperands {
  const uint32_t* a;
  const uint32_t* b;
  float* c;
};

template <cudaDataType Type>
void execute_mma(const LaneOperands& lanes) {
  uint16_t elements[16 + 8][16];  // the rows of a, and then the columns of b
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const MmaOperands& own = *static_cast<MmaOperands*>(lanes[lane]);
    const auto place = [&](uint32_t pair, int row, int column) {
      std::memcpy(&elements[row + lane / 4][column + lane % 4 * 2], &pair, sizeof(pair));
    };
    for (int i = 0; i < 4; ++i) place(own.a[i], i % 2 * 8, i / 2 * 8);
    for (int i = 0; i < 2; ++i) place(own.b[i], 16, i * 8);
  }
  float values[16 + 8][16];
  read_floats(Type, elements, sizeof(values) / sizeof(float), values[0]);
  float b[16][8];
  for (int k = 0; k < 16; ++k) {
    for (int column = 0; column < 8; ++column) b[k][column] = values[16 + column][k];
  }
  if (gpu().settings.faults.wrong_tensor_cores) std::memset(b[15], 0, sizeof(b[15]));
  for (int row = 0; row < 16; ++row) {
    float sums[8] = {};
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += values[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      static_cast<MmaOperands*>(lanes[row % 8 * 4 + column / 2])->c[row / 8 * 2 + column % 2] += sums[column];
    }
  }
  ++gpu().counts.matrix_products;
}

}  // namespace

void load_matrices(const void* row, bool transposed, uint32_t (&pairs)[4]) {
  require_shared("an ldmatrix", row, 16);
  LoadOperands operands{row, pairs};
  execute_as_warp(transposed ? execute_load<true> : execute_load<false>, &operands);
}

void multiply_matrices(cudaDataType type, const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]) {
  MmaOperands operands{a, b, c};
  execute_as_warp(type == CUDA_R_16F ? execute_mma<CUDA_R_16F> : execute_mma<CUDA_R_16BF>, &operands);
}

}  // namespace lockstep::emulator
