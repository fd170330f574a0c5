#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/nn/layers/context_exchange.h>

namespace lockstep {
namespace {

Tensor swap_parts(Tensor stack, const Axis& ranks) {
  return with_gradient(all_to_all(detach(stack), ranks), {stack}, [ranks](Backward& pass) {
    pass.add_gradient(1, all_to_all(pass.output_gradient(), ranks));
  });
}

// [tokens, ranks, what each gets]
Tensor by_receiver(Tensor x, const HeadRun& run, int ranks) {
  const int64_t tokens = x.size(1);
  if (run.count < ranks)
    x = broadcast_to(reshape(x, {tokens, run.count, 1, run.size}),
                     {tokens, run.count, ranks / run.count, run.size});
  return reshape(x, {tokens, ranks, -1});
}

}  // namespace

int heads_in_context(const Scope& layer, int heads, std::string_view kind, bool may_be_shared) {
  const int ranks = layer.blueprint().options.context.size();
  if (heads % ranks != 0 && (!may_be_shared || ranks % heads != 0)) {
    fail(Category::config,
         "parallel.context is {}, but it must divide{} the {} {} that a tensor rank has of {}", ranks,
         may_be_shared ? ", or be a multiple of," : "", heads, kind, layer.path());
  }
  return ceil_div(heads, ranks);
}

Tensor to_own_heads(const Scope& layer, Tensor x, std::initializer_list<HeadRun> runs) {
  const Axis& ranks = layer.blueprint().options.context;
  if (ranks.size() == 1) return x;
  std::vector<int64_t> widths;
  for (const HeadRun& run : runs) widths.push_back(run.count * run.size);
  std::vector<Tensor> parts = runs.size() > 1 ? record(SplitColumns(widths), {x}) : std::vector{x};
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = by_receiver(parts[i], runs.begin()[i], ranks.size());
  const Tensor stack = transpose(parts.size() > 1 ? join_columns(parts) : parts[0], 0, 1);
  return reshape(swap_parts(stack, ranks), {1, -1, stack.size(-1)});
}

Tensor to_own_tokens(const Scope& layer, Tensor x) {
  const Axis& ranks = layer.blueprint().options.context;
  if (ranks.size() == 1) return x;
  const Tensor stack = swap_parts(reshape(x, {ranks.size(), -1, x.size(-1)}), ranks);
  return reshape(transpose(stack, 0, 1), {1, stack.size(1), -1});
}

Tensor own_heads_of(const Scope& layer, Tensor weight) {
  const Axis& ranks = layer.blueprint().options.context;
  const Range own = ranks.share(weight.size(-1));
  return ranks.size() == 1 ? weight : slice(weight, -1, own.first, own.count);
}

}  // namespace lockstep
