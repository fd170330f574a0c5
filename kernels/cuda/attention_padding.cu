#include <lockstep/kernels/cuda/attention_padding.h>
#include <lockstep/kernels/cuda/grid.h>

namespace lockstep::cuda {
namespace {

// x is [samples, runs, row_length, width] in packs. A few blocks share each run, whose padding is contiguous.
template <class P>
__global__ void clear_ends_of_rows(P* x, const int32_t* lengths, int runs, int row_length, int64_t width) {
  P* run = x + int64_t{blockIdx.x} * row_length * width;
  const int64_t start = unpadded_length(lengths, blockIdx.x / runs, row_length) * width;
  const int64_t stride = int64_t{gridDim.y} * blockDim.x;
  for (int64_t at = start + int64_t{blockIdx.y} * blockDim.x + threadIdx.x; at < row_length * width;
       at += stride) {
    run[at] = P{};
  }
}

__global__ void copy_clamped_lengths(const int32_t* lengths, int64_t count, int row_length,
                                     int32_t* clamped) {
  if (const int64_t at = thread_index(); at < count) clamped[at] = unpadded_length(lengths, at, row_length);
}

}  // namespace

void clear_padding(const AttentionProblem& problem, Direction direction, const AttentionTensors& tensors,
                   cudaStream_t stream) {
  if (!problem.options.padded) return;
  const auto clear = [&](void* tensor, DType dtype, int runs, int64_t width) {
    with_pack_type(dtype, width, {tensor}, [&]<class P>(P) {
      const int64_t packs = problem.length * width / P::kSize;
      const Grid grid{{narrow<unsigned>(int64_t{problem.batch} * runs),
                       narrow<unsigned>(std::min<int64_t>(ceil_div(packs, 4096), 256))},
                      block_threads(packs)};
      launch(clear_ends_of_rows<P>, grid, stream, static_cast<P*>(tensor), tensors.lengths, runs,
             problem.length, width / P::kSize);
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
