#include <lockstep/kernels/cuda/attention/attention.h>
#include <lockstep/kernels/cuda/attention/rows.h>
#include <lockstep/kernels/cuda/grid.h>

namespace lockstep::cuda {
namespace {

__device__ int start_of_padding(const AttentionProblem& problem, const AttentionTensors& tensors,
                                int sample) {
  if (!problem.options.packing.active()) return unpadded_length(tensors.lengths, sample, problem.length);
  const auto row_at = [&](int line) { return packed_row(problem, tensors.packed_rows, line); };
  const int used = partition_point(0, problem.packed_rows, [&](int line) { return row_at(line).length > 0; });
  return used == 0 ? 0 : row_at(used - 1).first + row_at(used - 1).length;
}

// x is [samples, runs, row_length, width] in packs. A few blocks share each run, whose padding is contiguous.
// Accesses: reads 0, writes 1, narrow 5 (a sample's length, or the search for the last packed row).
template <class P>
__global__ void clear_ends_of_rows(P* x, AttentionProblem problem, AttentionTensors tensors, int runs,
                                   int64_t width) {
  const int row_length = problem.length;
  P* run = x + int64_t{blockIdx.x} * row_length * width;
  const int64_t start = start_of_padding(problem, tensors, static_cast<int>(blockIdx.x) / runs) * width;
  const int64_t stride = int64_t{gridDim.y} * blockDim.x;
  for (int64_t at = start + int64_t{blockIdx.y} * blockDim.x + threadIdx.x; at < row_length * width;
       at += stride) {
    run[at] = P{};
  }
}

// Accesses: exempt (it moves a few numbers for each row or group).
__global__ void copy_clamped_lengths(const int32_t* lengths, int64_t count, int row_length,
                                     int32_t* clamped) {
  if (const int64_t at = thread_index(); at < count) clamped[at] = unpadded_length(lengths, at, row_length);
}

}  // namespace

void clear_padding(const AttentionProblem& problem, Direction direction, const AttentionTensors& tensors,
                   cudaStream_t stream) {
  if (!problem.options.padded && !problem.options.packing.active()) return;
  const auto clear = [&](void* tensor, DType dtype, int runs, int64_t width) {
    with_pack_type(dtype, width, {tensor}, [&]<class P>(P) {
      const int64_t packs = problem.length * width / P::kSize;
      const Grid grid{{narrow<unsigned>(int64_t{problem.batch} * runs),
                       narrow<unsigned>(std::min<int64_t>(ceil_div(packs, 4096), 256))},
                      block_threads(packs)};
      launch(clear_ends_of_rows<P>, grid, stream, static_cast<P*>(tensor), problem, tensors, runs,
             width / P::kSize);
    });
  };
  const HeadLayout& layout = problem.options.layout;
  if (direction == Direction::backward) return clear(tensors.dqkv, problem.dtype, 1, layout.packed_width());
  clear(tensors.out, problem.dtype, 1, int64_t{layout.heads} * layout.head_dim);
  clear(tensors.lse, DType::f32, layout.heads, 1);
}

void clamp_lengths(const int32_t* lengths, int64_t count, int row_length, int32_t* clamped,
                   cudaStream_t stream) {
  launch(copy_clamped_lengths, one_thread_each(count), stream, lengths, count, row_length, clamped);
}

}  // namespace lockstep::cuda
