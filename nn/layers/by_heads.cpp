#include <numeric>

#include <lockstep/nn/layers/by_heads.h>

namespace lockstep {

Parameter declare_by_heads(const Scope& scope, std::string_view name, const std::vector<int64_t>& segments,
                           Init init, const Shape& rest) {
  LogicalTensor tensor{(scope / name).path(), rest, std::move(init)};
  tensor.shape.insert(tensor.shape.begin(), std::reduce(segments.begin(), segments.end()));
  const int64_t columns = element_count(rest);
  ParameterSpec spec{.shape = rest.empty() ? Shape{0} : Shape{0, columns}};
  std::vector<Placement::Segment> shares;
  for (int64_t first = 0; const int64_t whole : segments) {
    const Range own = scope.blueprint().options.tensor.share(whole);
    spec.pieces.push_back({tensor, {{first + own.first, own.count}, {0, columns}}, spec.shape[0] * columns});
    spec.shape[0] += own.count;
    shares.push_back({whole, own.count});
    first += whole;
  }
  spec.placement = Placement::sharded(0, shares);
  return scope.blueprint().declare(std::move(spec));
}

Tensor record_by_heads(const Scope& scope, std::string_view name, const std::vector<Tensor>& inputs,
                       int64_t features, const std::function<Tensor()>& body) {
  const Recording& recording = Recording::of(scope);
  const bool knows_borders = recording.packed || recording.sequences;
  if (inputs[0].shape().size() != 3 ||
      (recording.packed && inputs[0].size(1) != recording.own_part(recording.packed->positions).size(1)))
    refuse_call(inputs[0].graph(), name, "its positions are not the tokens", Where::current());
  const auto rule_for = [&](const Signature& signature) {
    ShardingRule rule = ShardingRule::along(signature, {knows_borders ? 0 : 1});
    rule.inputs.resize(1);
    rule.inputs[0].back() = ShardingRule::kGathered;
    return rule;
  };
  ShardingRule share = ShardingRule::view();
  share.whole_columns = features;
  return record(Annotation(name, share), {record_manually(name, inputs, rule_for, body)})[0];
}

int own_heads(const Scope& scope, int heads, std::string_view kind) {
  const int ranks = scope.blueprint().options.tensor.size();
  if (heads < 1 || heads % ranks != 0)
    fail(Category::config, "parallel.tensor is {}, but it must divide the {} {} of {}", ranks, heads, kind,
         scope.path());
  return heads / ranks;
}

}  // namespace lockstep
