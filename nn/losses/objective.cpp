#include <lockstep/kernels/ops.h>
#include <lockstep/nn/blueprint.h>
#include <lockstep/nn/losses/built_in_losses.h>
#include <lockstep/nn/losses/objective.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

bool is_binary(const ModelTraits& model) {
  return model.task == Task::classification && model.outputs == 1;
}

std::string_view usual_loss(const ModelTraits& model) {
  const Task task = model.task;
  if (task == Task::multi_label || is_binary(model)) return "binary_cross_entropy";
  if (task == Task::regression || task == Task::autoencoder) return "mse";
  return task == Task::embedding ? "info_nce" : "cross_entropy";
}

bool suits(Loss::Targets targets, const ModelTraits& model) {
  switch (targets) {
    case Loss::Targets::pairs:
      return model.task == Task::embedding && model.inputs == Inputs::tokens;
    case Loss::Targets::values:
      return !predicts_tokens(model.task) && (model.task != Task::embedding || model.outputs > 0);
    case Loss::Targets::classes:
      break;
  }
  return usual_loss(model) == "cross_entropy" || (model.task == Task::embedding && model.outputs > 0);
}

// The sum over the rows that are samples.
Tensor sum_of_present(Tensor x, Tensor present) {
  const int64_t rows = present.size(0);
  if (x.shape().empty() || x.size(0) != rows) {
    fail(Category::config, "a loss gives {}, but its first axis must be the batch's {} rows",
         to_string(x.spec()), rows);
  }
  const Tensor kept = if_else(reshape(present, {rows, 1}), reshape(cast(x, DType::f32), {rows, -1}), 0);
  return reshape(sum(kept, {0, 1}), {1});
}

}  // namespace

Objective::Objective(const Model& model, const Settings& settings, Blueprint& blueprint)
    : model_(model), blueprint_(blueprint) {
  const ModelTraits& traits = model.traits();
  const size_t parameters = blueprint.parameters.size();
  const LossBuilder& build = choose_loss(settings, usual_loss(traits));
  loss_ = build(settings, Scope(blueprint) / "loss");
  settings.check_unknown();
  if (blueprint.parameters.size() > parameters)
    settings.refuse("type", "that loss declares a parameter, which only a model may");
  if (is_binary(traits) && loss_.targets == Loss::Targets::classes)
    settings.refuse("type",
                    "the model has one output: use binary_cross_entropy, or set model.num_labels to 2");
  if (!suits(loss_.targets, traits))
    settings.refuse("type",
                    fmt::format("its targets do not suit model.task, which is {}", name_of(traits.task)));

  takes_probabilities_ = is_built_in_binary_cross_entropy(build);
  takes_distribution_ = is_built_in_kl(build);
  is_cross_entropy_ = is_built_in_cross_entropy(build);
  if (is_plain_cross_entropy(build, settings)) fused_ = dynamic_cast<const LanguageModel*>(&model);
}

PassSums Objective::record(const Batch& batch, Tensor target_count) const {
  if (fused_ != nullptr) {
    const Tensor loss = fused_->head().loss(fused_->hidden(batch), batch.targets);
    return {loss, target_count, blueprint_.recording.correct, target_count, batch.targets.size(1)};
  }
  const Losses losses = model_.losses(batch, loss_);
  const ModuleScope inside(batch.present.graph(), "the loss");
  PassSums sums{sum_of_present(losses.values, batch.present)};
  sums.nominal_weight = losses.values.spec().elements() / batch.present.size(0);
  if (losses.weights && losses.weights.shape() != losses.values.shape()) {
    fail(Category::config, "a loss gives the values {}, but the weights {}", to_string(losses.values.shape()),
         to_string(losses.weights.shape()));
  }
  sums.weight = losses.weights ? sum_of_present(losses.weights, batch.present)
                               : sum(batch.present, {0}) * static_cast<double>(sums.nominal_weight);
  const Task task = model_.traits().task;
  if (losses.correct && task != Task::regression && task != Task::autoencoder) {
    sums.correct = sum_of_present(greater(losses.correct, 0), batch.present);
    sums.judged = sum_of_present(greater(losses.correct, -1), batch.present);
  }
  return sums;
}

}  // namespace lockstep
