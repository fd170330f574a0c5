#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/norm/channel_norm.h>
#include <lockstep/nn/layers/image_layers.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

Parameter declare_statistic(const Scope& scope, int64_t channels, double initial) {
  return scope.blueprint().declare(ParameterSpec::replicated(
      {.name = scope.path(), .shape = {channels}, .init = Init::constant(initial), .is_statistic = true}));
}

}  // namespace

Conv2d::Conv2d(const Scope& scope, int64_t inputs, int64_t outputs, Pair kernel, const Conv2dOptions& options)
    : Module(scope), options_{options.stride, options.padding, options.dilation, options.groups} {
  if (options.groups < 1 || inputs % options.groups != 0 || outputs % options.groups != 0) {
    fail(Category::config, "{} has {} groups, which must divide its {} inputs and its {} outputs",
         scope.path(), options.groups, inputs, outputs);
  }
  const Shape shape{outputs, inputs / options.groups, kernel.height, kernel.width};
  const Init usual = Init::for_inputs(shape[1] * shape[2] * shape[3]);
  weight_ = scope.parameter("weight", shape, options.init.value_or(usual));
  if (options.bias) bias_ = scope.parameter("bias", {outputs}, usual);
}

Tensor Conv2d::forward(Tensor x) const {
  return conv2d(x, weight_, bias_, options_);
}

BatchNorm::BatchNorm(const Scope& scope, int64_t channels, double epsilon, double momentum)
    : Module(scope),
      gain_(scope.parameter("weight", {channels}, Init::constant(1))),
      bias_(scope.parameter("bias", {channels}, Init::constant(0))),
      mean_(declare_statistic(scope / "running_mean", channels, 0)),
      variance_(declare_statistic(scope / "running_var", channels, 1)),
      epsilon_(static_cast<float>(epsilon)),
      momentum_(momentum) {
  Blueprint& blueprint = scope.blueprint();
  const Tuning& tuning = blueprint.options.tuning;
  is_frozen_ = tuning.freezes((scope / "running_mean").path());
  if (is_frozen_ != tuning.freezes((scope / "running_var").path()))
    fail(Category::config, "finetune freezes only one of the two running statistics of {}", scope.path());
  if (!is_frozen_ && !blueprint.coupling) blueprint.coupling = {"the batch norm " + scope.path()};
}

Tensor BatchNorm::forward(Tensor x) const {
  if (is_frozen_ || !scope().is_training())
    return batch_norm_with(x, gain_, bias_, mean_, variance_, epsilon_);
  const Blueprint& blueprint = scope().blueprint();
  const auto gather = [replicas = blueprint.options.data](Tensor own) { return all_gather(own, replicas); };
  const auto [y, mean, variance, count] =
      batch_norm(x, gain_, bias_, Recording::of(scope()).present, epsilon_, gather);

  // A single value has no variance, and a pass of nothing but padding has no mean.
  const Tensor rate = greater(count, 1) * momentum_;
  const Tensor unbiased = variance * (count / maximum(count - 1, 1));
  copy_into(mean_, rate * (mean - mean_), Write::accumulate);
  copy_into(variance_, rate * (unbiased - variance_), Write::accumulate);
  return y;
}

GroupNorm::GroupNorm(const Scope& scope, int groups, int64_t channels, double epsilon)
    : Module(scope),
      gain_(scope.parameter("weight", {channels}, Init::constant(1))),
      bias_(scope.parameter("bias", {channels}, Init::constant(0))),
      groups_(groups),
      epsilon_(static_cast<float>(epsilon)) {}

Tensor GroupNorm::forward(Tensor x) const {
  return group_norm(x, groups_, gain_, bias_, epsilon_);
}

}  // namespace lockstep
