#include <algorithm>
#include <numeric>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/distributed/placement/propagation.h>

namespace lockstep {
namespace {

using Labels = ShardingRule::Labels;

constexpr std::string_view kMixes = "mixes {}";
constexpr std::string_view kJoinsWhole = "joins a shard of {} with a tensor that has all of them";
constexpr std::string_view kJoinsOthers = "joins tensors that differ in how they hold {}";

int64_t stride_of(const Shape& shape, int axis) {
  return element_count({shape.begin() + axis + 1, shape.end()});
}

// The same elements in the same order. Quantized blocks have fewer, and are placed as their matrix is.
Placement reshaped(Placement placement, const Shape& from, const Shape& to) {
  if (!placement.is_sharded() || from == to || element_count(from) != element_count(to)) return placement;
  if (to.empty()) return {Placement::Kind::varying};
  const int64_t stride = placement.inner * stride_of(from, placement.axis);
  placement.axis = 0;
  while (stride % stride_of(to, placement.axis) != 0) ++placement.axis;
  // One place is in an axis of size 1 if there is one: the last, where features are.
  for (int axis = placement.axis; placement.size == 1 && axis < std::ssize(to); ++axis) {
    if (to[axis] == 1 && stride_of(to, axis) == stride) placement.axis = axis;
  }
  placement.inner = stride / stride_of(to, placement.axis);
  return placement;
}

/// The labels of the axes that a sharded value's places are in.
Labels sharded_labels(const Placement& placement, const Shape& shape, const Labels& labels) {
  return {labels.begin() + Placements::first_axis(placement, shape), labels.begin() + placement.axis + 1};
}

bool spans(const Labels& sharded, const Shape& shape, const Labels& labels) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && std::ranges::count(sharded, labels[axis]) > 0) return true;
  }
  return false;
}

}  // namespace

Misplaced::Misplaced(const Node& node, std::string_view problem)
    : Error(Category::config, fmt::format("{} {}", node.op->name(), problem)),
      problem(problem),
      origin(node.origin) {
  operation = describe_with_source(node.op->name(), node.origin);
}

void Misplaced::refuse(std::string_view consequence) const {
  Error error = static_cast<const Error&>(*this);
  error.message += fmt::format(", {}", consequence);
  // A Stack calls its blocks from inside the standard library.
  if (const std::string_view file = origin.caller.file_name(); !file.empty() && !file.ends_with("invoke.h"))
    error.operation += fmt::format(", called at {}:{}", file, origin.caller.line());
  throw error;
}

int Placements::first_axis(const Placement& placement, const Shape& shape) {
  int axis = placement.axis;
  for (int64_t extent = shape[axis]; axis > 0 && extent % (placement.inner * placement.size) != 0;)
    extent *= shape[--axis];
  return axis;
}

Placements::Elements Placements::elements_of(ValueId id) const {
  const Value& value = graph_.values[id];
  return {value.storage, value.offset, value.spec.elements()};
}

void Placements::put(ValueId id, Placed placed) {
  placed_[id] = std::move(placed);
  latest_[elements_of(id)] = id;
}

Placements::Placed Placements::find(ValueId id) const {
  if (const auto own = placed_.find(id); own != placed_.end()) return own->second;
  const auto same = latest_.find(elements_of(id));
  if (same == latest_.end()) return {};
  const Placed& other = placed_.at(same->second);
  return {reshaped(other.placement, shape_of(same->second), shape_of(id)), other.maker};
}

void Placements::set(ValueId id, Placement placement) {
  put(id, {std::move(placement)});
}

Placement Placements::of(ValueId id) const {
  return find(id).placement;
}

void Placements::refuse(const Node& node, std::string_view problem) const {
  throw Misplaced(node, fmt::format(fmt::runtime(problem), what_));
}

void Placements::require_replicated(ValueId id) const {
  const auto [placement, maker] = find(id);
  if (placement.kind == Placement::Kind::partial) refuse(*maker, kMixes);
  if (placement.kind != Placement::Kind::replicated)
    refuse(*maker, "leaves {} sharded where all of them are needed");
}

std::optional<ShardingRule> Placements::follow(const Node& node) {
  std::optional<ShardingRule> rule = node.op->sharding(graph_.signature_of(node));
  for (size_t i = rule && rule->is_linear ? 1 : 0; i < node.inputs.size(); ++i) {
    if (of(node.inputs[i]).kind == Placement::Kind::partial) require_replicated(node.inputs[i]);
  }
  if (!rule) {
    through_unknown(node);
    return rule;
  }
  const Placed result = rule->is_view ? through_view(node, *rule) : through_labels(node, *rule);
  for (const ValueId output : node.outputs) {
    const bool is_alike =
        result.placement.kind == Placement::Kind::replicated || shape_of(output) == shape_of(node.outputs[0]);
    put(output, is_alike ? result : Placed{{Placement::Kind::varying}, &node});
  }
  return rule;
}

Placements::Placed Placements::through_view(const Node& node, const ShardingRule& rule) const {
  const ValueId input = node.inputs[0];
  const Shape& shape = shape_of(node.outputs[0]);
  Placed placed = find(input);
  if (rule.exchange != ShardingRule::Exchange::none && rule.exchange_axis == axis_) {
    const bool sums = rule.exchange == ShardingRule::Exchange::sum;
    if (!sums || placed.placement.kind != Placement::Kind::partial) require_replicated(input);
    return {{}, &node};
  }
  if (rule.whole_columns && axis_ == MeshAxis::tensor) {
    const Placement said =
        Placement::sharded(narrow<int>(shape.size()) - 1, {{*rule.whole_columns, shape.back()}});
    if (placed.placement != said && placed.placement.kind != Placement::Kind::varying)
      refuse(node, "is given a number that is not that of {}");
    return {said, &node};
  }
  placed.placement = reshaped(placed.placement, shape_of(input), shape);
  return placed;
}

Placements::Placed Placements::through_labels(const Node& node, const ShardingRule& rule) const {
  // The first input that is sharded, which all others must agree with.
  std::optional<size_t> leader;
  Placement result;
  Labels sharded;
  bool varies = false;
  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    if (rule.inputs[i].size() != shape_of(node.inputs[i]).size()) continue;
    Placement own = of(node.inputs[i]);
    varies |= own.kind == Placement::Kind::varying;
    if (!own.is_sharded()) continue;
    const Labels labels = sharded_labels(own, shape_of(node.inputs[i]), rule.inputs[i]);
    if (std::ranges::count(labels, ShardingRule::kMixed) > 0) refuse(node, kMixes);
    if (std::ranges::count(labels, ShardingRule::kGathered) > 0) {
      varies = true;
    } else if (!leader) {
      std::tie(leader, result, sharded) = std::tuple(i, own, labels);
    } else if (labels != sharded) {
      refuse(node, kMixes);
    } else if (own.axis = result.axis;
               own != result && (!rule.cut || rule.cut->label != labels[0] || own.segments.empty())) {
      refuse(node, kJoinsOthers);
    }
  }

  Placed first = node.inputs.empty() ? Placed() : find(node.inputs[0]);
  if (first.placement.kind == Placement::Kind::partial) {
    if (leader || varies) require_replicated(node.inputs[0]);
    return first;
  }
  if (!leader) return {{varies ? Placement::Kind::varying : Placement::Kind::replicated}, &node};

  for (size_t i = 0; i < rule.inputs.size(); ++i) {
    const Shape& shape = shape_of(node.inputs[i]);
    if (rule.inputs[i].size() != shape.size() || of(node.inputs[i]).kind != Placement::Kind::replicated)
      continue;
    // A weight that is summed along the shard does not broadcast, even if that has one place.
    const bool is_summed = rule.summed == sharded[0] && std::ranges::count(rule.inputs[i], sharded[0]) > 0;
    if (is_summed || spans(sharded, shape, rule.inputs[i])) refuse(node, kJoinsWhole);
  }
  if (rule.summed && sharded == Labels{*rule.summed}) return {{Placement::Kind::partial}, &node};

  const auto found = std::ranges::search(rule.output, sharded);
  if (found.empty()) refuse(node, kMixes);
  const int axis = narrow<int>(found.end() - rule.output.begin()) - 1;
  if (rule.cut && std::ranges::count(sharded, rule.cut->label) > 0) {
    result = through_cut(node, *rule.cut);
  } else {
    const auto from = shape_of(node.inputs[*leader]).begin() + result.axis + 1;
    const auto to = shape_of(node.outputs[0]).begin() + axis + 1;
    if (!std::equal(from - std::ssize(sharded), from, to - std::ssize(sharded))) refuse(node, kMixes);
  }
  result.axis = axis;
  return {result, &node};
}

Placement Placements::through_cut(const Node& node, const ShardingRule::Cut& cut) const {
  std::vector<Placement::Segment> segments;
  std::optional<Placement> stacked;
  for (const auto& [input, first, count] : cut.pieces) {
    const Placement own = of(node.inputs[input]);
    if (own.kind == Placement::Kind::varying) return own;
    if (!own.is_sharded()) refuse(node, kJoinsWhole);
    const int64_t extent = shape_of(node.inputs[input])[own.axis];
    // Whole batches can be stacked and taken apart, as two views of one are for a shared encoder.
    if (axis_ == MeshAxis::data && std::gcd(extent, std::gcd(first, count)) % (own.size * own.inner) == 0) {
      stacked = own;
      continue;
    }
    if (own.segments.empty() || own.inner != 1 || extent != own.size) refuse(node, kMixes);
    int64_t start = 0;
    int64_t taken = 0;
    for (const Placement::Segment& segment : own.segments) {
      if (start >= first && start + segment.own <= first + count) {
        segments.push_back(segment);
        taken += segment.own;
      }
      start += segment.own;
    }
    if (taken != count) refuse(node, "cuts {} where no named output of that layer ends");
  }
  if (stacked && !cut.combines) return *stacked;
  if (cut.combines && segments.size() != cut.pieces.size()) refuse(node, kJoinsOthers);
  if (cut.combines) segments.resize(1);
  return Placement::sharded(0, std::move(segments));
}

// A user's op without a rule is taken to be right wherever it is used. Its shapes are all there is to go by.
void Placements::through_unknown(const Node& node) {
  const auto input = std::ranges::find_if(
      node.inputs, [&](ValueId id) { return of(id).kind != Placement::Kind::replicated; });
  for (const ValueId output : node.outputs) {
    if (input == node.inputs.end()) {
      put(output, {{}, &node});
      continue;
    }
    const Placement own = of(*input);
    const Shape& from = shape_of(*input);
    const Shape& to = shape_of(output);
    const bool keeps_batch =
        axis_ == MeshAxis::data && own.is_sharded() && own.axis == 0 && !to.empty() && to[0] == from[0];
    put(output, {from == to || keeps_batch ? own : Placement{Placement::Kind::varying}, &node});
  }
}

}  // namespace lockstep
