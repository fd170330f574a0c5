#pragma once

#include <algorithm>
#include <cstdint>

#include <lockstep/core/base/arithmetic.h>

// Sums that span blocks take two kernels and no atomics, so that their order is fixed: each block writes a
// partial sum to the workspace, and the second kernel adds those up. These rules say how many there are. The
// kernels and the workspace sizes both follow them, and they need no CUDA.
namespace lockstep::cuda {

inline int64_t column_sum_partials(int64_t rows) {
  return std::clamp<int64_t>(ceil_div(rows, 256), 1, 64);
}

inline int64_t sum_squares_partials(int64_t elements) {
  return std::clamp<int64_t>(ceil_div(elements, 4096), 1, 1024);
}

/// An upper limit, which fills a GPU of 160 multiprocessors. The kernel uses as many as fill the real one.
inline int64_t max_norm_partials(int64_t rows, int64_t width) {
  constexpr int64_t kResidentColumns = int64_t{160} * 8192;
  return std::clamp<int64_t>(ceil_div(rows, 4), 1, ceil_div(kResidentColumns, width));
}

inline int64_t head_norm_partials(int64_t tokens) {
  return std::clamp<int64_t>(ceil_div(tokens, 2), 1, 1024);
}

/// An embedding's gradient is summed in chunks of this many sorted tokens, with one partial row for each.
constexpr int64_t kEmbeddingChunk = 64;

}  // namespace lockstep::cuda
