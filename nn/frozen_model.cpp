#include <utility>

#include <lockstep/kernels/ops.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

FrozenModel::FrozenModel(const Scope& scope, const std::string& folder) : FrozenModel(scope, folder, false) {}

FrozenModel::FrozenModel(const Scope& scope, const std::string& folder, bool takes_trained_vocabulary)
    : scope_(scope) {
  Blueprint& blueprint = scope.blueprint();
  blueprint.frozen_models.push_back({scope.path() + ".", folder, takes_trained_vocabulary});
  if (!blueprint.options.model_in_folder) return;
  Tuning tuning = std::exchange(blueprint.options.tuning, {.freeze = {"*"}});
  if (folder.empty()) {
    blueprint.options.tuning.quantization = tuning.quantization;
    blueprint.options.tuning.original = std::make_shared<Tuning>(tuning);
  }
  const std::optional<Shape> input_shape = blueprint.input_shape;
  model_ = blueprint.options.model_in_folder(blueprint.frozen_models.back(), scope);
  blueprint.options.tuning = std::move(tuning);
  blueprint.input_shape = input_shape;
}

Tensor FrozenModel::run(const std::function<Tensor()>& forward) const {
  Recording& recording = Recording::of(scope_);
  Graph& graph = recording.graph;
  const Recording::AsFrozen frozen(recording);
  const size_t first = graph.nodes.size();
  const int blocks = graph.blocks;
  const Tensor result = forward();

  // Its blocks are not the trained model's, among which a pipeline is cut.
  for (Node& node : std::span(graph.nodes).subspan(first)) node.origin.block = graph.origin.block;
  graph.blocks = blocks;
  return detach(result);
}

Tensor FrozenModel::predict(const Batch& batch) const {
  return run([&] { return model_->predict(batch); });
}

Tensor FrozenModel::log_probabilities(const Batch& batch) const {
  const auto* language_model = dynamic_cast<const LanguageModel*>(model_.get());
  if (language_model == nullptr)
    fail(Category::config, "{} is no LanguageModel, so it has no log-probabilities", scope_.path());
  return run([&] { return language_model->log_probabilities(batch); });
}

}  // namespace lockstep
