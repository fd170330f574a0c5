#include <algorithm>
#include <array>

#include <lockstep/core/settings/tree.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

std::string architecture_in(const Settings& settings) {
  const auto names = settings.find<std::vector<std::string>>("architectures");
  return names && !names->empty() ? names->front() : "";
}

std::optional<Task> task_of_problem(const Settings& settings) {
  const std::optional<std::string> problem =
      settings.find<std::string>(about("problem_type", "As transformers saves it. It implies a `task`"));
  if (!problem || problem->empty()) return std::nullopt;
  if (problem == "multi_label_classification") return Task::multi_label;
  return problem == "regression" ? Task::regression : Task::classification;
}

// The task of the class that a folder was saved from, as far as its name tells.
std::optional<Task> task_of_folder(const Settings& settings) {
  const std::string name = architecture_in(settings);
  const std::optional<Task> problem = task_of_problem(settings);
  if (name.ends_with("ForMaskedLM") || name.ends_with("ForPreTraining")) return Task::masked_lm;
  if (name.ends_with("Model")) return Task::embedding;
  if (problem || !name.ends_with("Classification")) return problem;
  return settings.keys_of("id2label").size() == 1 ? Task::regression : Task::classification;
}

// Whoever gives labels to a model that has no use for them wants a head for them.
std::optional<Task> implied_task(const Settings& settings) {
  const std::optional<Task> task = task_of_folder(settings);
  const bool has_head = task && task != Task::masked_lm && task != Task::embedding;
  const auto is_given = [&](const char* key) { return settings.is_set_by_user(key); };
  if (has_head || std::ranges::none_of(std::array{"num_labels", "id2label", "problem_type"}, is_given))
    return task;
  return task_of_problem(settings).value_or(Task::classification);
}

}  // namespace

std::string_view name_of(Task task) {
  return std::array{"causal_lm",  "masked_lm",   "classification", "multi_label",
                    "regression", "autoencoder", "embedding"}
      .at(static_cast<size_t>(task));
}

Registry<ModelBuilder>& model_registry() {
  static Registry<ModelBuilder> registry;
  return registry;
}

void register_model(std::string name, ModelBuilder build) {
  model_registry().add(std::move(name), std::move(build));
}

Losses Model::losses(const Batch& batch, const Loss& loss) const {
  return loss(predict(batch), batch);
}

Task read_task(const Settings& settings, const std::vector<Task>& offered) {
  std::vector<std::string_view> names(offered.size());
  std::ranges::transform(offered, names.begin(), [](Task task) { return name_of(task); });
  const auto implied =
      offered.size() > 1 ? std::ranges::find(offered, implied_task(settings)) : offered.end();
  return offered.at(
      settings.choose(about("task", "What the model predicts. A folder's own task is the default for it"),
                      names, implied == offered.end() ? 0 : implied - offered.begin()));
}

int64_t read_label_count(const Settings& settings, Task task) {
  if (task == Task::regression && !settings.is_set_by_user("num_labels") &&
      !settings.is_set_by_user("id2label") && task_of_folder(settings).value_or(task) != task) {
    settings.accept({"num_labels"});
    settings.record<int64_t>("num_labels", 1);  // what the folder says is of another head
    return 1;
  }
  const auto named = static_cast<int64_t>(settings.keys_of("id2label").size());
  const int64_t usual = task == Task::regression ? 1 : 2;
  return settings.get<int64_t>(
      about("num_labels", "The outputs of a classifier or a regressor",
            "the classes that the data or `id2label` names; else 2, or 1 for regression"),
      named > 0 ? named : usual, at_least(1).at_most(1 << 24));
}

Shape read_input_shape(const Settings& settings, const Scope& root, Inputs inputs) {
  constexpr int64_t kMostElements = int64_t{1} << 28;
  Blueprint& blueprint = root.blueprint();
  std::optional<Shape> shape = settings.find<Shape>(
      about("input_shape", "One sample's shape. `plan --no-data` needs it", "the data's"),
      at_least(1).at_most(kMostElements));
  if (!shape && blueprint.options.shape_of_data) shape = blueprint.options.shape_of_data(inputs);
  if (!shape) settings.refuse_missing("input_shape", "Without the data, only it tells a sample's shape.");
  if (inputs == Inputs::images && shape->size() != 3)
    settings.refuse("input_shape", "must be [height, width, channels]");
  double elements = 1;
  for (const int64_t size : *shape) elements *= static_cast<double>(size);
  if (elements > kMostElements)
    settings.refuse("input_shape", fmt::format("a sample may have at most {} elements", kMostElements));
  settings.record<Shape>("input_shape", *shape);
  blueprint.input_shape = shape;
  return *shape;
}

}  // namespace lockstep
