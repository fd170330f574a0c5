#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>

namespace lockstep {
namespace {

class ReversePass final : public Backward {
 public:
  ReversePass(Tensor result, const std::vector<Leaf>& leaves) : graph_(result.graph()), result_(result) {
    for (const Leaf& leaf : leaves) {
      leaves_.emplace(leaf.value.id(), LeafGradient{leaf.gradient});
      active_.insert(leaf.value.id());
    }
    for (const Node& node : graph_.nodes) {
      if (std::ranges::any_of(node.inputs, [&](ValueId input) { return active_.contains(input); })) {
        active_.insert(node.outputs.begin(), node.outputs.end());
      }
    }
  }

  Tensor run(Tensor seed, const std::vector<Seed>& others) {
    const CallSite outer = graph_.origin;
    gradients_[result_.id()] = seed;
    for (const Seed& other : others) gradients_[other.value.id()] = other.gradient;
    for (size_t i = graph_.nodes.size(); i-- > 0;) {
      node_ = graph_.nodes[i];  // a copy, because the rule appends nodes
      if (std::ranges::none_of(node_.outputs, [&](ValueId output) { return gradients_.contains(output); }))
        continue;
      graph_.origin = node_.origin;
      graph_.origin.backward = true;
      graph_.origin.rule_of = node_.op->name();
      first_of_rule_ = graph_.nodes.size();
      node_.op->backward(*this);
      restore_shared_terms();
    }
    graph_.origin = outer;
    return result_;
  }

  size_t input_count() const override { return node_.inputs.size(); }
  Tensor input(size_t index) const override { return {graph_, node_.inputs.at(index)}; }
  Tensor output(size_t index) const override { return {graph_, node_.outputs.at(index)}; }

  Tensor output_gradient(size_t index) const override {
    const auto found = gradients_.find(node_.outputs.at(index));
    return found == gradients_.end() ? Tensor() : found->second;
  }

  bool needs_gradient(size_t index) const override { return active_.contains(node_.inputs.at(index)); }

  DType gradient_dtype(size_t index) const override {
    const auto leaf = leaves_.find(node_.inputs.at(index));
    return (leaf != leaves_.end() ? leaf->second.tensor : input(index)).dtype();
  }

  void add_gradient(size_t index, Tensor term) override {
    if (!needs_gradient(index)) return;
    if (term.shape() != input(index).shape()) {
      refuse_call(graph_, node_.op->name(),
                  fmt::format("its rule gives the gradient {} to the input {}", to_string(term.shape()),
                              to_string(input(index).shape())),
                  node_.origin.source);
    }
    const ValueId id = node_.inputs[index];
    if (const auto leaf = leaves_.find(id); leaf != leaves_.end()) {
      add_to_leaf(leaf->second, term);
      return;
    }
    if (const DType dtype = input(index).dtype(); term.dtype() != dtype)
      term = record(Cast(dtype), {term})[0];
    passed_on_.insert(storage_of(term.id()));
    Tensor& sum = gradients_[id];
    sum = sum ? record(Add(), {sum, term})[0] : term;
  }

  void supply_output(Tensor recomputed) override {
    if (node_.outputs[0] == result_.id()) result_ = recomputed;
  }

 private:
  struct LeafGradient {
    Tensor tensor;
    bool written = false;
  };

  struct Redirection {
    size_t node;
    size_t output;
    Tensor term;
  };

  Storage storage_of(ValueId id) const { return graph_.values[id].storage; }

  void add_to_leaf(LeafGradient& gradient, Tensor term) {
    const Write write = std::exchange(gradient.written, true) ? Write::accumulate : Write::replace;
    if (!redirect(term, gradient.tensor, write)) copy_into(gradient.tensor, term, write);
  }

  // Lets the op that made `term` write to `target` itself, which saves a buffer and a pass over it. Later
  // micro-batches turn every such write into an accumulation, so the op must be able to do that.
  bool redirect(Tensor term, Tensor target, Write write) {
    if (graph_.nodes.size() == first_of_rule_ || term.spec() != target.spec()) return false;
    Node& last = graph_.nodes.back();
    const size_t index = std::ranges::find(last.outputs, term.id()) - last.outputs.begin();
    if (index == last.outputs.size() || !last.op->can_accumulate(index) || last.accumulates[index])
      return false;
    if (std::ranges::count(last.outputs, target.id()) > 0) return false;
    redirections_.push_back({graph_.nodes.size() - 1, index, term});
    last.outputs[index] = target.id();
    last.accumulates[index] = write == Write::accumulate;
    return true;
  }

  // A term that the rule went on to use must exist after all, and is copied to its leaf.
  void restore_shared_terms() {
    std::set<Storage> used = std::exchange(passed_on_, {});
    for (size_t i = first_of_rule_; i < graph_.nodes.size(); ++i) {
      for (const ValueId input : graph_.nodes[i].inputs) used.insert(storage_of(input));
    }
    for (; !redirections_.empty(); redirections_.pop_back()) {
      const auto [position, output, term] = redirections_.back();
      if (!used.contains(storage_of(term.id()))) continue;
      Node& producer = graph_.nodes[position];
      const Tensor target(graph_, std::exchange(producer.outputs[output], term.id()));
      const Write write = producer.accumulates[output] ? Write::accumulate : Write::replace;
      producer.accumulates[output] = false;
      copy_into(target, term, write);
      std::rotate(graph_.nodes.begin() + narrow<ptrdiff_t>(position) + 1, graph_.nodes.end() - 1,
                  graph_.nodes.end());
    }
  }

  Graph& graph_;
  Tensor result_;
  std::unordered_map<ValueId, LeafGradient> leaves_;
  std::unordered_set<ValueId> active_;  // the values that depend on a leaf
  std::unordered_map<ValueId, Tensor> gradients_;
  Node node_;
  size_t first_of_rule_ = 0;
  std::vector<Redirection> redirections_;  // these two are the current rule's
  std::set<Storage> passed_on_;
};

}  // namespace

Tensor differentiate(Tensor result, Tensor seed, const std::vector<Leaf>& leaves,
                     const std::vector<Seed>& others) {
  expect(seed.spec() == result.spec(), "the seed has the result's type and shape");
  return ReversePass(result, leaves).run(seed, others);
}

}  // namespace lockstep
