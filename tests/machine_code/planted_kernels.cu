// Kernels that test_machine_code.py must object to, and one that it must not. None is ever launched.

__global__ void sound(const float4* x, float4* y) {
  y[threadIdx.x] = x[threadIdx.x];
}

__global__ void loads_narrowly(const float* x, float4* y) {
  y[threadIdx.x] = {x[threadIdx.x], x[threadIdx.x + 32], 0, 0};
}

__global__ void stores_narrowly(const float4* x, float2* y) {
  const float4 values = x[threadIdx.x];
  y[threadIdx.x] = {values.x + values.y, values.z + values.w};
}

__global__ void loads_one_operand_narrowly(const float4* x, const float* gain, float4* y) {
  const float4 values = x[threadIdx.x];
  const float* own = gain + 4 * threadIdx.x;
  y[threadIdx.x] = {values.x * own[0], values.y * own[1], values.z * own[2], values.w * own[3]};
}

__global__ void indexes_an_array(const int* x, int* y) {
  int counts[64] = {};
  for (int i = 0; i < x[0]; ++i) ++counts[x[i] & 63];
  *y = counts[x[1] & 63];
}

// These bounds leave a thread 32 registers.
__global__ void __launch_bounds__(1024, 2) spills(float* x, int rounds) {
  constexpr int kLive = 48;
  float values[kLive];
  x += threadIdx.x * kLive;
#pragma unroll
  for (int i = 0; i < kLive; ++i) values[i] = x[i];
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int i = 0; i < kLive; ++i) values[i] *= values[(i + 1) % kLive];
  }
#pragma unroll
  for (int i = 0; i < kLive; ++i) x[i] = values[i];
}
