#include <map>

#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/offload.h>

namespace lockstep {
namespace {

class Lowering {
 public:
  Lowering(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), next_temporary_(static_cast<int>(graph.values.size())) {
    for (const Node& node : graph.nodes) {
      for (const auto* operands : {&node.inputs, &node.outputs}) {
        for (const ValueId id : *operands) {
          const Value& value = graph.values[id];
          Usage& usage = usage_.try_emplace(value.storage, Usage{value.storage, &node}).first->second;
          usage.last = &node;
          usage.bytes = std::max(usage.bytes, value.offset + value.spec.bytes());
        }
      }
    }
  }

  Instruction lower(const Node& node) {
    Instruction instruction{.op = node.op,
                            .signature = graph_.signature_of(node),
                            .origin = node.origin,
                            .least_targets = node.least_targets,
                            .label = describe(node.op->name(), node.origin)};
    if (node.op->collective()) instruction.stream = Stream::communication;
    if (const auto* copy = dynamic_cast<const HostCopy*>(node.op.get()))
      instruction.stream = copy->is_upload ? Stream::upload : Stream::download;
    for (const ValueId input : node.inputs) instruction.inputs.push_back(access_to(input));
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      overwrite_a_dead_input(node, output);
      instruction.outputs.push_back(access_to(node.outputs[output]));
    }
    const Storage scratch{.index = next_temporary_++};
    instruction.workspace = {scratch, scratch, 0, node.op->workspace_bytes(instruction.signature, target_)};
    return instruction;
  }

 private:
  struct Usage {
    Storage home;
    const Node* first = nullptr;
    const Node* last = nullptr;
    size_t bytes = 0;
    bool overwritten = false;
  };

  Access access_to(ValueId id) const {
    const Value& value = graph_.values[id];
    return {value.storage, usage_.at(value.storage).home, value.offset, value.spec.bytes()};
  }

  bool is_whole_temporary(const Value& value) const {
    return !value.storage.is_state && value.spec.bytes() == usage_.at(value.storage).bytes;
  }

  // Working in place saves memory, and the bytes are already in the cache.
  void overwrite_a_dead_input(const Node& node, size_t output) {
    const Value& result = graph_.values[node.outputs[output]];
    if (!is_whole_temporary(result) || usage_.at(result.storage).first != &node) return;
    for (const ValueId input : node.inputs) {
      const Value& candidate = graph_.values[input];
      Usage& usage = usage_.at(candidate.storage);
      if (usage.last != &node || usage.overwritten || usage.bytes != result.spec.bytes()) continue;
      const auto is_there = [&](ValueId id) { return graph_.values[id].storage == candidate.storage; };
      if (std::ranges::any_of(node.outputs, is_there) || !kernel_allows(node, output, candidate.storage))
        continue;
      usage.overwritten = true;
      usage_.at(result.storage).home = usage.home;
      return;
    }
  }

  // One storage can be several of a node's inputs, and each of them must allow it.
  bool kernel_allows(const Node& node, size_t output, const Storage& storage) const {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const Value& value = graph_.values[node.inputs[input]];
      if (value.storage == storage && !(is_whole_temporary(value) && node.op->can_overwrite(output, input))) {
        return false;
      }
    }
    return true;
  }

  const Graph& graph_;
  Target target_;
  int next_temporary_;
  std::map<Storage, Usage> usage_;
};

}  // namespace

Section lower(const Graph& graph, std::string name, const Target& target) {
  Section section{std::move(name)};
  section.instructions.reserve(graph.nodes.size());
  Lowering lowering(graph, target);
  for (const Node& node : graph.nodes) section.instructions.push_back(lowering.lower(node));
  insert_events(section);
  return section;
}

}  // namespace lockstep
