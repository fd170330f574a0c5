#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/ops/elementwise/padding.h>

namespace lockstep {

Tensor zeros(Graph& graph, TensorSpec spec, Where where) {
  const Tensor result = Tensor::empty(graph, std::move(spec));
  fill_with_zeros(result, where);
  return result;
}

Tensor pad_columns(Tensor x, int64_t first, int64_t total, Where where) {
  std::vector<Tensor> parts{x};
  if (first > 0) parts.insert(parts.begin(), zeros(x.graph(), x.spec().with_columns(first), where));
  if (const int64_t after = total - first - x.spec().columns(); after > 0)
    parts.push_back(zeros(x.graph(), x.spec().with_columns(after), where));
  return parts.size() == 1 ? x : concat(parts, -1, where);
}

}  // namespace lockstep
