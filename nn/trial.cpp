#include <bit>
#include <cstring>
#include <set>

#include <lockstep/distributed/placement/propagation.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/nn/trial.h>

namespace lockstep {
namespace {

std::vector<const Node*> checked_nodes(const Trial& trial) {
  const Graph& graph = trial.recording->graph;
  std::set<Storage> needed;
  const auto is_needed = [&](ValueId id) { return needed.contains(graph.values[id].storage); };
  if (trial.only_result) needed.insert(graph.values[trial.only_result.id()].storage);
  std::vector<const Node*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (trial.only_result && std::ranges::none_of(node->outputs, is_needed)) continue;
    for (const ValueId input : node->inputs) needed.insert(graph.values[input].storage);
    if (!node->is_manual) nodes.push_back(&*node);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

std::string depends_on_count(const std::string& what) {
  return fmt::format("depends on how many of {} a rank has at a time", what);
}

bool is_same_in_each_place(const Constants::Table& table, const Placement& placement) {
  const TensorSpec& spec = table.state.spec;
  std::vector<std::byte> bytes(spec.bytes());
  table.fill(bytes.data());
  const size_t stride = size_of(spec.dtype) * placement.inner *
                        element_count({spec.shape.begin() + placement.axis + 1, spec.shape.end()});
  for (size_t at = 0; at < bytes.size(); at += stride) {
    if (at / stride % placement.size > 0 && std::memcmp(&bytes[at], &bytes[at - stride], stride) != 0)
      return false;
  }
  return true;
}

class IndependenceCheck {
 public:
  IndependenceCheck(const Trial& one, const Trial& other, MeshAxis axis, const std::string& what)
      : one_(one),
        other_(other),
        graph_(one.recording->graph),
        placements_(graph_, axis, what),
        axis_(axis),
        problem_(depends_on_count(what)) {}

  /// `twin` is the other trial's node. Returns false if the op is trusted with tokens.
  bool follow(const Node& node, const Node* twin) {
    if (twin == nullptr || twin->op->name() != node.op->name() || twin->inputs.size() != node.inputs.size())
      refuse(node);
    for (size_t i = 0; i < node.inputs.size(); ++i) place_state(node, node.inputs[i], twin->inputs[i]);
    const std::optional<ShardingRule> rule = placements_.follow(node);
    if (rule && rule->numbers_samples &&
        (shape_of(node.inputs[0])[0] != one_.input_rows ||
         twin_shape_of(twin->inputs[0])[0] != other_.input_rows))
      throw Misplaced(node, "draws its masks sample by sample, but its first axis is not the batch");
    if (!node.outputs.empty()) check_result(node, rule, growing_axes(node.outputs[0], twin->outputs.at(0)));
    const auto has_no_tokens = [&](ValueId id, ValueId its_twin) {
      return !has_tokens(growing_axes(id, its_twin));
    };
    return rule || (std::ranges::equal(node.inputs, twin->inputs, has_no_tokens) &&
                    std::ranges::equal(node.outputs, twin->outputs, has_no_tokens));
  }

  [[noreturn]] void refuse(const Node& node) const { throw Misplaced(node, problem_); }

 private:
  /// For each axis that is longer in the other trial: the value as sharded along it, or as varying if the
  /// axis is no multiple of a size.
  using Growth = std::vector<Placement>;

  const Shape& shape_of(ValueId id) const { return graph_.values[id].spec.shape; }
  const Shape& twin_shape_of(ValueId id) const { return other_.recording->graph.values[id].spec.shape; }

  bool has_tokens(const Growth& growth) const {
    return axis_ == MeshAxis::context && std::ranges::any_of(growth, [&](const Placement& one) {
             return !one.is_sharded() || one.size == one_.sizes.back();
           });
  }

  // After AllSamples, tensors grow with the whole batch.
  bool may_vary(const Growth& growth) const { return one_.sees_all_samples() && !has_tokens(growth); }

  // Values that are alike in each place suit any order of the samples, which a longer axis leaves open.
  Placement place_alike(const Growth& growth) const {
    const bool is_open = may_vary(growth) || (axis_ == MeshAxis::data && growth[0].inner > 1);
    return is_open ? Placement{Placement::Kind::varying} : growth[0];
  }

  Growth growing_axes(ValueId id, ValueId twin) const {
    const Shape& ours = shape_of(id);
    const Shape& theirs = twin_shape_of(twin);
    Growth growth;
    for (int axis = 0; axis < std::min(std::ssize(ours), std::ssize(theirs)); ++axis) {
      if (ours[axis] == theirs[axis]) continue;
      Placement& placement = growth.emplace_back(Placement{Placement::Kind::varying, axis});
      for (size_t i = 0; i < one_.sizes.size(); ++i) {
        const int64_t inner = ours[axis] / one_.sizes[i];
        if (ours[axis] == inner * one_.sizes[i] && theirs[axis] == inner * other_.sizes[i])
          placement = {Placement::Kind::sharded, axis, one_.sizes[i], inner};
      }
    }
    return growth;
  }

  // The batch's own tensors are shards. So is a constant that has the same values for each sample.
  void place_state(const Node& reader, ValueId id, ValueId twin) {
    const Storage& storage = graph_.values[id].storage;
    if (!storage.is_state || placements_.of(id).kind != Placement::Kind::replicated) return;
    const Growth growth = growing_axes(id, twin);
    if (growth.empty()) return;
    bool is_shard = growth.size() == 1 && growth[0].is_sharded();
    Placement placement = growth[0];
    for (const auto& [name, table] : one_.constants.tables()) {
      if (!is_shard || !table.fill || table.state.state != storage.index) continue;
      is_shard = is_same_in_each_place(table, growth[0]);
      placement = place_alike(growth);
    }
    if (!is_shard && !may_vary(growth)) refuse(reader);
    placements_.set(id, is_shard ? placement : Placement{Placement::Kind::varying});
  }

  // The axes that grow must be the ones that are sharded.
  void check_result(const Node& node, const std::optional<ShardingRule>& rule, const Growth& growth) {
    const ValueId id = node.outputs[0];
    if (placements_.of(id).kind == Placement::Kind::replicated && !growth.empty()) {
      const bool is_broadcast = rule && !rule->cut && !rule->is_view && growth[0].is_sharded();
      if (!is_broadcast && rule && !may_vary(growth)) refuse(node);
      placements_.set(id, is_broadcast ? place_alike(growth) : Placement{Placement::Kind::varying});
    }
    const Placement placement = placements_.of(id);
    if (!placement.is_sharded()) return;
    const int first = Placements::first_axis(placement, shape_of(id));
    const auto sharded = std::ranges::count_if(
        growth, [&](const Placement& one) { return one.axis >= first && one.axis <= placement.axis; });
    if (sharded == std::ssize(growth) && sharded > 0) return;
    if (rule && (sharded == 0 || !may_vary(growth))) refuse(node);
    if (!rule) placements_.set(id, {Placement::Kind::varying});
  }

  const Trial& one_;
  const Trial& other_;
  const Graph& graph_;
  Placements placements_;
  MeshAxis axis_;
  std::string problem_;
};

}  // namespace

const Node* check_independence(const Trial& one, const Trial& other, MeshAxis axis, const std::string& what) {
  IndependenceCheck check(one, other, axis, what);
  const std::vector<const Node*> ours = checked_nodes(one);
  const std::vector<const Node*> theirs = checked_nodes(other);
  const Node* trusted = nullptr;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (!check.follow(*ours[i], i < theirs.size() ? theirs[i] : nullptr) && trusted == nullptr)
      trusted = ours[i];
  }
  if (theirs.size() > ours.size()) check.refuse(*theirs[ours.size()]);
  if (axis != MeshAxis::data) check_same_numbers(one, other, what);
  return trusted;
}

void check_same_numbers(const Trial& one, const Trial& other, const std::string& what) {
  using Number = std::pair<uint32_t, const Node*>;
  const auto numbers_of = [](const Trial& trial) {
    std::vector<Number> numbers;
    for (const Node* node : checked_nodes(trial)) {
      const auto* arithmetic = dynamic_cast<const Elementwise*>(node->op.get());
      if (arithmetic == nullptr) continue;
      for (const Elementwise::Slot& slot : arithmetic->slots) {
        if (slot.number) numbers.emplace_back(std::bit_cast<uint32_t>(*slot.number), node);
      }
    }
    return numbers;
  };
  const std::vector<Number> ours = numbers_of(one);
  const std::vector<Number> theirs = numbers_of(other);
  const auto [own, twin] = std::ranges::mismatch(ours, theirs, {}, &Number::first, &Number::first);
  if (own != ours.end() || twin != theirs.end())
    throw Misplaced(*(own != ours.end() ? own : twin)->second, depends_on_count(what));
}

}  // namespace lockstep
