#include <cuda_fp8.h>

#include <lockstep/kernels/cuda/context.h>
#include <lockstep/kernels/cuda/elementwise/activations.h>
#include <lockstep/kernels/cuda/grid.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

// One kernel finds the largest magnitude, and the next rounds. Both work out the numbers themselves, which
// costs less than writing them and reading them back.
namespace lockstep::cuda {
namespace {

using Bf16Pack = Pack<__nv_bfloat16>;
using Fp8Pack = Pack<uint32_t>;

constexpr int kFp8Side = 64;                // of a block's tile
constexpr int kFp8TileStep = kFp8Side + 4;  // in bytes, which spreads a column over the banks
constexpr int kFp8Runs = kFp8Side / 16;     // a thread takes a run of 16 numbers

/// A matrix of `rows` by `width` packs. Backward through a gate, it is two of those side by side.
struct Fp8Source {
  enum class Form { plain, activated, gated, gate_gradients };

  __device__ int halves() const { return form == Form::gate_gradients ? 2 : 1; }

  __device__ GateAndUp<Bf16Pack> at(int64_t row, int64_t column) const {
    const int64_t place = row * width + column;
    if (form == Form::plain) return {x[place], {}};
    if (form == Form::activated) return {activated(x[place], kind, leak), {}};
    const GateAndUp<Bf16Pack> both{x[place + row * width], x[place + (row + 1) * width]};
    if (form == Form::gated) return {both.gated(kind), {}};
    return both.gradients(dy[place], kind);
  }

  Form form = Form::plain;
  ActivationKind kind = ActivationKind::silu;
  float leak = 0;
  int64_t rows = 0;
  int64_t width = 0;
  const Bf16Pack* x = nullptr;
  const Bf16Pack* dy = nullptr;
};

// partials [gridDim.x]
// Accesses: reads 3, writes 0, narrow 1 (a block's result).
__global__ void fp8_largest(Fp8Source source, float* partials) {
  float largest = 0;
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
#pragma unroll 1
  for (int64_t at = thread_index(); at < source.rows * source.width; at += stride) {
    const auto [first, second] = source.at(at / source.width, at % source.width);
    const Floats<Bf16Pack> some = to_floats(first);
    const Floats<Bf16Pack> others = to_floats(second);
#pragma unroll
    for (int i = 0; i < Bf16Pack::kSize; ++i)
      largest = fmaxf(largest, fmaxf(fabsf(some[i]), fabsf(others[i])));
  }
  largest = block_reduce<Max>(largest);
  if (threadIdx.x == 0) partials[blockIdx.x] = largest;
}

// Accesses: exempt (it is one block).
__global__ void fp8_find_scale(const float* partials, int count, DType dtype, float* scale) {
  float largest = 0;
  for (auto i = static_cast<int>(threadIdx.x); i < count; i += static_cast<int>(blockDim.x))
    largest = fmaxf(largest, partials[i]);
  largest = block_reduce<Max>(largest);
  if (threadIdx.x == 0) *scale = fp8_scale(largest, dtype);
}

__device__ Fp8Pack rounded_run(Bf16Pack left, Bf16Pack right, float factor, DType dtype) {
  Fp8Pack codes{};
#pragma unroll
  for (int i = 0; i < 16; i += 2) {
    const Floats<Bf16Pack> values = to_floats(i < 8 ? left : right);
    const float2 pair{values[i % 8] * factor, values[i % 8 + 1] * factor};
    const uint32_t bits = dtype == DType::e4m3 ? __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3)
                                               : __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2);
    codes[i / 4] |= bits << (i % 4 * 8);
  }
  return codes;
}

// by_rows [rows, columns] and transposed [columns, rows filled up], in runs. Either may be null.
// Accesses: reads 3, writes 2, narrow 1 (the scale).
__global__ void __launch_bounds__(kBlockThreads)
    fp8_round(Fp8Source source, const float* scale, DType dtype, Fp8Pack* by_rows, Fp8Pack* transposed) {
  const int64_t runs = source.width / 2;
  const int64_t across = (runs + kFp8Runs - 1) / kFp8Runs;
  const int64_t top = blockIdx.x / across * kFp8Side;
  const int64_t first_run = blockIdx.x % across * kFp8Runs;
  const int64_t line = threadIdx.x / kFp8Runs;
  const int64_t run = threadIdx.x % kFp8Runs;
  const bool is_inside = top + line < source.rows && first_run + run < runs;
  GateAndUp<Bf16Pack> left{};
  GateAndUp<Bf16Pack> right{};
  if (is_inside) {
    left = source.at(top + line, 2 * (first_run + run));
    right = source.at(top + line, 2 * (first_run + run) + 1);
  }
  const float factor = is_inside ? __frcp_rn(*scale) : 0;

  auto* tile = shared_memory<uint8_t>();
  const int64_t runs_down = (source.rows + 15) / 16;
#pragma unroll 1
  for (int half = 0; half < source.halves(); ++half) {
    const Fp8Pack codes = rounded_run(left.gate, right.gate, factor, dtype);
    left.gate = left.up;
    right.gate = right.up;
    if (by_rows != nullptr && is_inside)
      by_rows[((top + line) * source.halves() + half) * runs + first_run + run] = codes;
    if (transposed == nullptr) continue;

    auto* words = reinterpret_cast<uint32_t*>(tile + line * kFp8TileStep + 16 * run);
#pragma unroll
    for (int i = 0; i < Fp8Pack::kSize; ++i) words[i] = codes[i];
    __syncthreads();
    Fp8Pack down{};
#pragma unroll
    for (int i = 0; i < 16; ++i)
      down[i / 4] |= uint32_t{tile[(16 * run + i) * kFp8TileStep + line]} << (i % 4 * 8);
    if (const int64_t column = 16 * first_run + line; column < 16 * runs && top / 16 + run < runs_down)
      transposed[(16 * runs * half + column) * runs_down + top / 16 + run] = down;
    __syncthreads();
  }
}

Fp8Source fp8_source_of(const ToFp8& op, const Signature& signature) {
  using enum Fp8Source::Form;
  const TensorSpec& first = signature.inputs[0];
  Fp8Source source{.rows = first.rows(), .width = first.columns() / Bf16Pack::kSize};
  if (const auto* activation = dynamic_cast<const Activation*>(op.maker.get()))
    return {activated, activation->kind, activation->leak, source.rows, source.width};
  if (const auto* gate = dynamic_cast<const SwiGlu*>(op.maker.get()))
    return {gated, gate->kind, 0, source.rows, source.width / 2};
  if (const auto* gate = dynamic_cast<const SwiGluBackward*>(op.maker.get()))
    return {gate_gradients, gate->kind, 0, source.rows, source.width};
  return source;
}

Kernel make_to_fp8(const ToFp8& op, const Signature& signature, Context& context) {
  return [op, shape = fp8_source_of(op, signature), &context](const KernelArgs& args) {
    Fp8Source source = shape;
    source.dy = args.in<Bf16Pack>(0);
    source.x = args.in<Bf16Pack>(args.inputs.size() - 1);
    auto* partials = Scratch(args.workspace).take<float>(ToFp8::kGpuPartials);
    const auto blocks =
        narrow<int>(std::min(ceil_div(source.rows * source.width, kBlockThreads), ToFp8::kGpuPartials));
    launch(fp8_largest, {narrow<unsigned>(blocks), kBlockThreads, kBlockReduceBytes}, context.stream, source,
           partials);
    launch(fp8_find_scale, {1, block_threads(blocks), kBlockReduceBytes}, context.stream, partials, blocks,
           op.dtype, args.out<float>(0));
    const int64_t tiles = ceil_div(source.rows, kFp8Side) * ceil_div(source.width / 2, kFp8Runs);
    launch(fp8_round, {narrow<unsigned>(tiles), kBlockThreads, size_t{kFp8Side} * kFp8TileStep},
           context.stream, source, args.out<float>(0), op.dtype, op.by_rows ? args.out<Fp8Pack>(1) : nullptr,
           op.transposed ? args.out<Fp8Pack>(args.outputs.size() - 1) : nullptr);
  };
}

}  // namespace

void add_to_fp8_kernels(KernelTable<Context>& table) {
  table.add(make_to_fp8);
}

}  // namespace lockstep::cuda
