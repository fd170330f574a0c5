#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/experts/routing.h>
#include <lockstep/nn/layers/expert_linear.h>
#include <lockstep/nn/layers/expert_router.h>
#include <lockstep/nn/recording.h>

// Under expert parallelism every rank of the group gets all of its tokens, and keeps those that chose one of
// its own experts. Sending each token only where it is needed would take sizes that only the device knows, or
// else room for all of them anyway.
namespace lockstep {
namespace {

Range own_experts(const Scope& scope, const MixtureOfExperts::Options& options) {
  if (options.chosen < 1 || options.chosen > options.experts || options.experts > kMostExperts) {
    fail(Category::config, "{} chooses {} of {} experts, but must choose at least one of at most {}",
         scope.path(), options.chosen, options.experts, kMostExperts);
  }
  const Axis& expert = scope.blueprint().options.expert;
  const Axis& tensor = scope.blueprint().options.tensor;
  const int ranks = expert.size() * tensor.size();
  if (options.experts % ranks != 0) {
    fail(Category::config,
         "parallel.expert times parallel.tensor is {}, but must divide the {} experts of {}", ranks,
         options.experts, scope.path());
  }
  const int64_t count = options.experts / ranks;
  return {(expert.index * tensor.size() + tensor.index) * count, count};
}

GateFormula formula_of(const MixtureOfExperts::Options& options) {
  if (!options.clamped_gate) return {};
  return {static_cast<float>(options.clamped_gate->sharpness),
          static_cast<float>(options.clamped_gate->limit), 1,
          /*is_interleaved=*/true};
}

Tensor rows_of_all(Tensor own, const Axis& ranks) {
  return all_gather(detach(own), ranks).part(0, {ranks.size() * own.size(0), own.size(1)});
}

// Added up by the rank that they belong to, so that they are rounded once.
Tensor sum_of_own_rows(Tensor partial, const Axis& ranks) {
  const Shape own{partial.size(0) / ranks.size(), partial.size(1)};
  return sum(all_to_all(partial.part(0, {ranks.size(), own[0], own[1]}), ranks), {0}).part(0, own);
}

using Move = Tensor (*)(Tensor, const Axis&);

Tensor exchanged(Tensor x, const Axis& ranks, Move forward, Move backward) {
  if (ranks.size() == 1) return x;
  return with_gradient(forward(x, ranks), {x}, [=](Backward& pass) {
    pass.add_gradient(1, backward(pass.output_gradient(), ranks));
  });
}

}  // namespace

struct MixtureOfExperts::Parts {
  Parts(const Scope& scope, int64_t width, const Options& options)
      : scope(scope),
        options(options),
        own(own_experts(scope, options)),
        router(scope / options.router, width, options),
        gate_and_up(scope / "experts.gate_up_proj", width, 2 * options.inner_width, own, options),
        down(scope / "experts.down_proj", options.inner_width, width, own, options) {}

  /// Takes the tokens as rows, and gives the sum over this tensor rank's experts.
  Tensor apply_experts(Tensor x, const ExpertRouter::Routes& routes) const;

  Scope scope;
  Options options;
  Range own;
  ExpertRouter router;
  ExpertLinear gate_and_up;
  ExpertLinear down;
};

MixtureOfExperts::MixtureOfExperts(const Scope& scope, int64_t width, const Options& options)
    : Module(scope), parts_(std::make_shared<Parts>(scope, width, options)) {}

Tensor MixtureOfExperts::forward(Tensor x) const {
  const ExpertRouter::Routes routes = parts_->router(x);
  const Axis& tensor = scope().blueprint().options.tensor;
  const auto by_token = [](const Signature& signature) { return ShardingRule::along(signature, {-1}); };
  return record_manually("experts", {x, routes.weights}, by_token, [&] {
    const auto as_rows = [](Tensor tokens) { return reshape(tokens, {-1, tokens.size(-1)}); };
    const Tensor partial =
        parts_->apply_experts(as_rows(fan_out(x, tensor)),
                              {as_rows(fan_out(routes.weights, tensor)), as_rows(detach(routes.experts))});
    return sum_partials(reshape(partial, x.shape()), tensor);
  });
}

Tensor MixtureOfExperts::Parts::apply_experts(Tensor x, const ExpertRouter::Routes& routes) const {
  const Axis& group = scope.blueprint().options.expert;
  const Tensor choices = group.size() > 1 ? rows_of_all(routes.experts, group) : routes.experts;
  const std::vector<Tensor> sorted =
      record(SortChoices(narrow<int>(own.first), narrow<int>(own.count)), {choices});
  const int64_t count = choices.spec().elements();
  const int64_t room = sorted[1].size(0);
  const SortedRows rows{sorted[0], sorted[1], sorted[2],
                        static_cast<double>(count * own.count) / static_cast<double>(room * options.experts)};
  const SortedRows by_choice{rows.offsets, rows.order, rows.places.part(0, {count, 1}), rows.usual_share};
  const Tensor weights = reshape(exchanged(routes.weights, group, rows_of_all, sum_of_own_rows), {count, 1});
  const Tensor row_weights = spread_rows(by_choice, weights);
  Tensor ones;
  Tensor of_down_bias;
  if (options.bias) {
    const Shape shape{count, ExpertLinear::kBiasColumns};
    of_down_bias = spread_rows(by_choice, broadcast_to(cast(weights, x.dtype()), shape));
    ones = spread_rows(by_choice, broadcast_to(cast(scope.constant("one", {1, 1}, {1}), x.dtype()), shape));
  }

  // Backward makes these again. The room for a group's tokens is too large for each layer to keep.
  Graph& graph = x.graph();
  const auto transient = [&](bool is_transient, const std::function<Tensor()>& make) {
    const size_t first = graph.nodes.size();
    const Tensor result = make();
    for (Node& node : std::span(graph.nodes).subspan(first)) node.is_transient |= is_transient;
    return result;
  };
  const Tensor spread =
      transient(true, [&] { return spread_rows(rows, exchanged(x, group, rows_of_all, sum_of_own_rows)); });
  const Tensor gated = transient(group.size() > 1, [&] {
    return record(ExpertGate(rows.usual_share, formula_of(options)),
                  {rows.offsets, gate_and_up(rows, spread, ones), row_weights})[0];
  });
  return exchanged(sum_rows(rows, down(rows, gated, of_down_bias)), group, sum_of_own_rows, rows_of_all);
}

}  // namespace lockstep
