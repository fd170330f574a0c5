#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops/experts/routing.h>
#include <lockstep/kernels/ops/matmul/matmul.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>
#include <lockstep/nn/layers/expert_router.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

// Rounded to 16 bits, many logits would tie.
Tensor fp32_product(Tensor x, Tensor weight) {
  if (x.dtype() == DType::f32) return linear(x, weight);
  const auto in_working_precision = [](Backward& pass) {
    const Tensor dy = cast(pass.output_gradient(), pass.input(1).dtype());
    if (pass.needs_gradient(1))
      pass.add_gradient(1, record(MatMul(Transpose::none, dy.dtype()), {dy, pass.input(2)})[0]);
    if (pass.needs_gradient(2))
      pass.add_gradient(2, record(MatMul(Transpose::a, DType::f32), {dy, pass.input(1)})[0]);
  };
  return with_gradient(record(MatMul(Transpose::b, DType::f32), {x, weight})[0], {x, weight},
                       in_working_precision);
}

Tensor of_all_tokens(Tensor own, const Axis& context) {
  if (context.size() == 1) return own;
  Shape shape = own.shape();
  shape[1] *= context.size();
  return all_gather(detach(own), context).part(0, shape);
}

Tensor scaled_to_sum_one(Tensor x) {
  return x / (sum(x, {-1}) + 1e-20);
}

}  // namespace

ExpertRouter::ExpertRouter(const Scope& scope, int64_t width, const MixtureOfExperts::Options& options)
    : scope_(scope),
      options_(options),
      weight_(scope.parameter("weight", {options.experts, width}, options.init)) {
  if (options.bias) bias_ = scope.parameter("bias", {options.experts}, options.init);
  if (!options.bias_rate) return;
  Blueprint& blueprint = scope.blueprint();
  choice_bias_ =
      blueprint.declare(ParameterSpec::replicated({.name = (scope / "e_score_correction_bias").path(),
                                                   .shape = {options.experts},
                                                   .is_statistic = true}));
  if (*options.bias_rate > 0 && !blueprint.parameters.back().leader().is_frozen)
    revised_ = blueprint.parameters.size() - 1;
}

ExpertRouter::Routes ExpertRouter::operator()(Tensor x) const {
  const ModuleScope inside(x.graph(), scope_.path());
  Tensor logits = fp32_product(x, weight_);
  if (options_.bias) logits = logits + cast(bias_, DType::f32);
  const Tensor scores =
      options_.scoring == MixtureOfExperts::Scoring::softmax ? softmax(logits) : sigmoid(logits);
  const std::vector<Tensor> best =
      record(TopK({options_.chosen, options_.groups, options_.kept_groups}), {scores, choice_bias_});
  balance(scores, best[1]);
  const Tensor weights = options_.normalises ? scaled_to_sum_one(best[0]) : best[0];
  return {options_.scale == 1 ? weights : weights * options_.scale, best[1]};
}

// A loss over whole batches would change with their split into passes, so each sample has its own.
void ExpertRouter::balance(Tensor scores, Tensor choices) const {
  Recording& recording = Recording::of(scope_);
  if (!recording.sum_side_term || (options_.balance_loss == 0 && !scope_.is_training())) return;
  if (!recording.token_targets ||
      scores.spec().with_columns(1).elements() != recording.token_targets.spec().elements()) {
    if (options_.balance_loss == 0 && !revised_) return;
    refuse_call(scores.graph(), "balancing", "it needs a language model, and a choice for each token",
                Where::current());
  }
  const auto by_token = [](const Signature& signature) { return ShardingRule::along(signature, {-1}); };
  const Tensor values = record_manually("balancing", {scores}, by_token, [&] {
    const Axis& context = scope_.blueprint().options.context;
    const std::vector<Tensor> counted =
        record(CountChoices(options_.experts),
               {of_all_tokens(choices, context), of_all_tokens(recording.token_targets, context),
                recording.packed ? recording.texts : Tensor()});
    const Tensor counts = detach(counted[0]);
    if (scope_.is_training()) {
      const auto toward_the_mean = [rate = options_.bias_rate.value_or(0)](Tensor bias, Tensor loads) {
        return bias + sign(sum(loads, {0}) - loads * static_cast<double>(loads.size(0))) * rate;
      };
      const Tensor load = reshape(sum(counts, {0}), {-1});
      recording.add_expert_load(context.index == 0 ? load : load * 0, revised_, toward_the_mean);
    }
    const Tensor shares = scaled_to_sum_one(counts) * (options_.balance_loss * options_.experts);
    const Tensor of_own_sample =
        embed(shares, recording.own_part(detach(counted[1])), {0, narrow<int32_t>(shares.size(0))});
    const bool sum_to_one = options_.scoring == MixtureOfExperts::Scoring::softmax;
    return reshape(sum(of_own_sample * (sum_to_one ? scores : scaled_to_sum_one(scores)), {-1}),
                   recording.token_targets.shape());
  });
  if (options_.balance_loss > 0) scope_.add_loss("balance_loss", values);
}

}  // namespace lockstep
