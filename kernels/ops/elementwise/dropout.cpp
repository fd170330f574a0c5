#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

namespace lockstep {

TensorSpec dropout_counters_spec() {
  return {DType::i32, {sizeof(DropoutCounters) / sizeof(int32_t)}};
}

std::vector<TensorSpec> Dropout::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && is_floating(inputs[0].dtype) && (window || !inputs[0].shape.empty()) &&
              inputs[1] == dropout_counters_spec(),
          "a floating-point batch and the dropout counters", inputs);
  require(
      !window || (window->sample_size > 0 && window->sample_size % DropoutSite::kGroup == 0 &&
                  window->first >= 0 && window->first % DropoutSite::kGroup == 0),
      fmt::format("a window whose sample size and first element are multiples of {}", DropoutSite::kGroup),
      inputs);
  return {inputs[0]};
}

Dropout::Window Dropout::window_of(const TensorSpec& x) const {
  return window ? *window : Window{x.elements() / x.shape[0], 0};
}

void Dropout::backward(Backward& pass) const {
  pass.add_gradient(0, record(*this, {pass.output_gradient(), pass.input(1)})[0]);
}

std::optional<ShardingRule> Dropout::sharding(const Signature& signature) const {
  ShardingRule rule = ShardingRule::elementwise(signature);
  rule.inputs.resize(1);
  rule.numbers_samples = rule.takes_zero_rows = true;
  return rule;
}

std::optional<std::shared_ptr<const Op>> Dropout::from_row(const TensorSpec& whole, int64_t first) const {
  const int64_t width = whole.columns();
  if (window || width % DropoutSite::kGroup != 0) return nullptr;
  return std::make_shared<Dropout>(site, Window{window_of(whole).sample_size, first * width});
}

std::vector<TensorSpec> PackedDropout::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && is_floating(inputs[0].dtype) && inputs[0].elements() % width == 0 &&
              inputs[1] == dropout_counters_spec() && inputs[2].dtype == DType::i32 &&
              inputs[2].columns() == 2,
          "floating-point rows, the dropout counters and int32 [rows, 2]", inputs);
  return {inputs[0]};
}

void PackedDropout::backward(Backward& pass) const {
  pass.add_gradient(0, record(*this, {pass.output_gradient(), pass.input(1), pass.input(2)})[0]);
}

std::optional<ShardingRule> PackedDropout::sharding(const Signature& signature) const {
  std::optional<ShardingRule> rule = Dropout(site).sharding(signature);
  rule->numbers_samples = false;
  return rule;
}

std::optional<std::shared_ptr<const Op>> PackedDropout::from_row(const TensorSpec& whole,
                                                                 int64_t first) const {
  return whole.columns() == width ? std::make_shared<PackedDropout>(site, width, first) : nullptr;
}

Tensor dropout(Tensor x, DropoutSite site, Tensor counters, Where where) {
  return site.active() && counters ? record(Dropout(site), {x, counters}, where)[0] : x;
}

}  // namespace lockstep
