#include <algorithm>
#include <numeric>

#include <lockstep/core/base/error.h>
#include <lockstep/core/graph/sharding_rule.h>

namespace lockstep {
namespace {

// Inputs line up at their last axes, as in broadcasting, and the result at its first.
ShardingRule rule_with_labels(const Signature& signature, const ShardingRule::Labels& labels) {
  ShardingRule rule{.output = labels};
  rule.output.resize(signature.outputs.at(0).shape.size(), ShardingRule::kMixed);
  for (const TensorSpec& input : signature.inputs) {
    ShardingRule::Labels& own = rule.inputs.emplace_back(labels.rbegin(), labels.rend());
    own.resize(input.shape.size(), ShardingRule::kMixed);
    std::ranges::reverse(own);
  }
  return rule;
}

ShardingRule::Labels count_axes(const TensorSpec& spec) {
  ShardingRule::Labels labels(spec.shape.size());
  std::iota(labels.begin(), labels.end(), 0);
  return labels;
}

}  // namespace

ShardingRule ShardingRule::elementwise(const Signature& signature) {
  return rule_with_labels(signature, count_axes(signature.outputs.at(0)));
}

ShardingRule ShardingRule::along(const Signature& signature, const std::vector<int>& axes) {
  Labels labels = count_axes(signature.inputs.at(0));
  const auto count = static_cast<int>(labels.size());
  for (const int axis : axes) {
    if (count == 0) break;  // a scalar counts as one row of one element
    if (axis < -count || axis >= count)
      fail(Category::config, "a sharding rule names axis {} of {}", axis, to_string(signature.inputs[0]));
    labels[axis < 0 ? axis + count : axis] = kMixed;
  }
  return rule_with_labels(signature, labels);
}

ShardingRule ShardingRule::view() {
  return {.is_view = true, .is_linear = true};
}

}  // namespace lockstep
