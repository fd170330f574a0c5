#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/layers/shared_heads.h>

namespace lockstep {
namespace {

Tensor layer_of(Tensor stack, int index) {
  const Shape shape(stack.shape().begin() + 1, stack.shape().end());
  return stack.part(index * element_count(shape), shape);
}

}  // namespace

Axis sharers_of_head(const Scope& scope, int kv_heads, int head_dim) {
  const Axis& ranks = scope.blueprint().options.tensor;
  const int sharing = ceil_div(ranks.size(), kv_heads);
  if (std::max(kv_heads, ranks.size()) % std::min(kv_heads, ranks.size()) != 0 || head_dim % sharing != 0) {
    fail(Category::config,
         "parallel.tensor is {}, but it must divide the model's {} key/value heads, or be that times a "
         "divisor of the {} elements of a head",
         ranks.size(), kv_heads, head_dim);
  }
  return {{.size = sharing}, ranks.index};
}

Tensor gather_shared_head(Tensor qkv, int64_t queries, int64_t head_dim, const Axis& sharers) {
  const int64_t slice = exact_div(head_dim, sharers.size());

  const Tensor slices = all_gather(record(JoinColumns({{0, queries, 2 * slice}}), {qkv})[0], sharers);
  std::vector<Tensor> inputs{qkv};
  for (int i = 0; i < sharers.size(); ++i) inputs.push_back(layer_of(slices, i));
  std::vector<JoinColumns::Part> parts{{0, 0, queries}};
  for (const int64_t first : {int64_t{0}, slice}) {
    for (size_t input = 1; input < inputs.size(); ++input) parts.push_back({input, first, slice});
  }

  const auto sum_slices = [=, spec = slices.spec()](Backward& pass) {
    const Tensor gradient = pass.output_gradient();
    const Tensor stack = Tensor::empty(gradient.graph(), spec);
    for (int i = 0; i < sharers.size(); ++i) {
      const int64_t key = queries + i * slice;
      record_into({layer_of(stack, i)}, Write::replace,
                  JoinColumns({{0, key, slice}, {0, key + head_dim, slice}}), {gradient});
    }
    const JoinColumns join({{0, 0, queries}, {1, 0, 2 * slice}});
    pass.add_gradient(1, record(join, {gradient, reduce_scatter(stack, sharers)})[0]);
  };
  return with_gradient(record(JoinColumns(parts), inputs)[0], {qkv}, sum_slices);
}

}  // namespace lockstep
