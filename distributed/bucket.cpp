#include <lockstep/distributed/bucket.h>

namespace lockstep {

std::vector<Axis> Bucket::groups_where(Placement::Kind placement) const {
  std::vector<Axis> groups;
  for (const Gradient& gradient : gradients) {
    if (gradient.placement == placement && gradient.ranks.size() > 1) groups.push_back(gradient.ranks);
  }
  return groups;
}

StateRef FlatBuffer::part(const Bucket& bucket, Range elements) const {
  const Range held = holds_wholes ? Range{0, bucket.elements} : bucket.updated;
  expect(elements.first >= held.first && elements.end() <= held.end(), "the buffer holds these elements");
  const int64_t start = holds_wholes ? bucket.first_among_wholes : bucket.first_among_parts;
  return state.part(start + elements.first - held.first, {elements.count});
}

std::vector<ValueId> FlatBuffer::wholes(Graph& graph, std::span<const Bucket> buckets) const {
  std::vector<ValueId>& ids = graph.buckets[state.state];
  for (const Bucket& bucket : buckets.subspan(ids.size())) {
    ids.push_back(has_whole(bucket) && !is_bitwise
                      ? Tensor(graph, part(bucket, {0, bucket.elements})).id()
                      : graph.add_temporary({state.spec.dtype, {bucket.elements}}));
  }
  return ids;
}

BucketFinder::BucketFinder(const Graph& graph, std::span<const ValueId> wholes)
    : graph_(graph), wholes_(wholes) {
  for (size_t i = 0; i < wholes.size(); ++i)
    starts_[{graph.values[wholes[i]].storage, graph.values[wholes[i]].offset}] = i;
}

std::optional<size_t> BucketFinder::operator()(ValueId id) const {
  const Value& value = graph_.values[id];
  const auto next = starts_.upper_bound({value.storage, value.offset});
  if (next == starts_.begin()) return std::nullopt;
  const size_t bucket = std::prev(next)->second;
  return graph_.values[wholes_[bucket]].overlaps(value) ? std::optional(bucket) : std::nullopt;
}

}  // namespace lockstep
