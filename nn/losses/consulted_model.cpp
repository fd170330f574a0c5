#include <algorithm>

#include <lockstep/kernels/ops.h>
#include <lockstep/nn/losses/consulted_model.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

// Each of the later model's blocks becomes a part of one of the first's, and its embedding comes before
// those. Nothing but the batch is common to both, so their order is free.
void interleave_blocks(Graph& graph, size_t first_later_node, int first_blocks) {
  const int later_blocks = std::exchange(graph.blocks, first_blocks) - first_blocks;
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const std::span later = std::span(nodes).subspan(first_later_node);
  auto end_of_blocks = later.begin();
  for (auto node = later.begin(); node != later.end(); ++node) {
    node->origin.is_consulted = true;
    if (node->origin.block == kNoBlock) continue;
    node->origin.block =
        first_blocks == 0 ? kNoBlock : (node->origin.block - first_blocks) * first_blocks / later_blocks;
    end_of_blocks = node + 1;
  }
  auto next = later.begin();
  int current = kNoBlock;
  const auto take_up_to = [&](int block) {
    for (; next != end_of_blocks && next->origin.block <= block; ++next) {
      if (next->origin.block == kNoBlock) next->origin.block = block;
      graph.nodes.push_back(std::move(*next));
    }
  };
  for (Node& node : std::span(nodes).first(first_later_node)) {
    const bool opens = node.origin.block > current;
    current = std::max(current, node.origin.block);
    if (opens && current == 0) take_up_to(kNoBlock);
    graph.nodes.push_back(std::move(node));
    if (opens) take_up_to(current);  // after its first node, which may fuse with the last of the block before
  }
  std::move(next, later.end(), std::back_inserter(graph.nodes));
}

}  // namespace

ConsultedModel::ConsultedModel(const Scope& scope, const std::string& folder) : scope_(scope) {
  const Tuning& tuning = scope.blueprint().options.tuning;
  if (folder.empty() && tuning.lora && tuning.trainable.empty()) return;
  copy_.emplace(scope, folder, /*takes_trained_vocabulary=*/true);
}

std::pair<Tensor, const LmHead&> ConsultedModel::run(const LanguageModel& trained, const Batch& batch) const {
  const auto* model = copy_ ? dynamic_cast<const LanguageModel*>(copy_->model()) : &trained;
  if (model == nullptr) fail(Category::config, "{} is no LanguageModel", scope_.path());
  Recording& recording = Recording::of(scope_);
  const Recording::AsFrozen frozen(recording);
  const size_t first = recording.graph.nodes.size();
  const int blocks = recording.graph.blocks;
  const Tensor hidden = detach(model->hidden(batch));
  interleave_blocks(recording.graph, first, blocks);
  return {hidden, model->head()};
}

}  // namespace lockstep
