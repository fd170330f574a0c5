#include <lockstep/kernels/ops.h>
#include <lockstep/nn/losses/consulted_model.h>
#include <lockstep/nn/losses/objective.h>
#include <lockstep/nn/losses/preference.h>
#include <lockstep/nn/recording.h>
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

// The optimizer adds up the sums of all passes and replicas.
ShardingRule sums_all(const Signature& signature) {
  return {.inputs = {ShardingRule::Labels(signature.inputs[0].shape.size(), ShardingRule::kGathered)}};
}

Tensor count_of(Tensor present) {
  return record_manually("the loss", {present}, sums_all, [&] { return sum(present, {0}); });
}

// The sum over the rows that are samples.
Tensor sum_of_present(Tensor x, Tensor present, Where where = Where::current()) {
  const int64_t rows = present.size(0);
  if (x.shape().empty() || x.size(0) != rows) {
    fail(Category::config, "a loss gives {}, but its first axis must be the batch's {} rows",
         to_string(x.spec()), rows);
  }
  // The checker sees this, and so refuses values whose rows are not the samples.
  const Tensor kept = if_else(reshape(present, {rows, 1}), reshape(cast(x, DType::f32), {rows, -1}), 0);
  return record_manually(
      "the loss", {kept}, sums_all, [&] { return reshape(sum(kept, {0, 1}), {1}); }, where);
}

Tensor only_at_targets(const Operand& x, Tensor targets) {
  return if_else(greater(targets, -1), x, 0);
}

}  // namespace

Objective::Objective(const Model& model, const Settings& settings, Blueprint& blueprint)
    : model_(model), blueprint_(blueprint) {
  const ModelTraits& traits = model.traits();
  const size_t parameters = blueprint.parameters.size();
  loss_ = choose_loss(settings, usual_loss(traits))(settings, Scope(blueprint) / "loss");
  settings.check_unknown();
  const auto is_of_frozen_model = [&](const ParameterSpec& parameter) {
    return std::ranges::any_of(blueprint.frozen_models, [&](const FrozenModelSource& frozen) {
      return parameter.name().starts_with(frozen.prefix);
    });
  };
  if (!std::ranges::all_of(std::span(blueprint.parameters).subspan(parameters), is_of_frozen_model))
    settings.refuse("type", "that loss declares a parameter, which only a model may");
  if (is_binary(traits) && loss_.targets == Loss::Targets::classes)
    settings.refuse("type",
                    "the model has one output: use binary_cross_entropy, or set model.num_labels to 2");
  if (!suits(loss_.targets, traits))
    settings.refuse("type",
                    fmt::format("its targets do not suit model.task, which is {}", name_of(traits.task)));

  const bool takes_log_probabilities = loss_.takes == Loss::Takes::log_probabilities;
  if (loss_.is_plain_cross_entropy || takes_log_probabilities)
    chunked_ = dynamic_cast<const LanguageModel*>(&model);
  if (takes_log_probabilities && chunked_ == nullptr)
    settings.refuse("type", "that loss takes log-probabilities, which only a LanguageModel gives");
  if (loss_.on_preferences && traits.task != Task::causal_lm)
    settings.refuse("type", "that loss is for models that predict the next token");
}

// The ranks of a context group all have every sample's result.
PassSums Objective::record_preferences(const Batch& batch) const {
  const Scope scope = Scope(blueprint_) / "loss";
  const auto total = [=, share = 1.0 / blueprint_.options.context.size()](Tensor x,
                                                                          Where where = Where::current()) {
    return sum_of_present(x * share, batch.present, where);
  };
  blueprint_.recording->sum_side_term = [=](Tensor values, Where where) {
    if (values.shape() != batch.targets.shape()) return total(values, where);
    const Tensor counts = sum(sum_by_answer(scope, greater(batch.targets, -1)), {1});
    return total(sum_by_answer(scope, only_at_targets(values, batch.targets)) / maximum(counts, 1), where);
  };
  const Losses losses = loss_.on_preferences(*chunked_, batch);
  const ModuleScope inside(batch.present.graph(), "the loss");
  const Tensor samples = total(batch.present);
  return {total(losses.values), samples, total(losses.correct), samples};
}

// The words are each source's loss, and then each one's count of targets.
void Objective::report_by_source(Tensor losses, bool is_of_head) const {
  Recording& recording = *blueprint_.recording;
  const Tensor sources = recording.sources();
  const Tensor counts =
      record_manually("the loss", {sources}, sums_all, [&] { return reshape(sum(sources, {0}), {-1}); });
  const auto first = narrow<int>(recording.side_terms.names.size());
  recording.graph.side_terms.push_back({losses.id(), first, /*is_loss=*/false, is_of_head});
  recording.graph.side_terms.push_back({counts.id(), first + narrow<int>(counts.size(0))});
  recording.side_terms.by_source = {first, 2 * counts.size(0)};
  recording.side_terms.names.resize(recording.side_terms.by_source.end());
}

Losses Objective::record_losses(const Batch& batch) const {
  if (chunked_ == nullptr) return model_.losses(batch, loss_);
  Losses losses = loss_(chunked_->log_probabilities(batch), batch);
  const ModuleScope inside(batch.present.graph(), "the loss");
  const auto is_by_token = [&](Tensor x) {
    if (x.shape() != batch.targets.shape() && blueprint_.recording->packed)
      refuse_call(x.graph(), "a result", "it may count padding", Where::current());
    return x.shape() == batch.targets.shape();
  };
  if (losses.correct && is_by_token(losses.correct))
    losses.correct = if_else(greater(batch.targets, -1), losses.correct, -1);
  if (!is_by_token(losses.values)) return losses;
  losses.values = only_at_targets(losses.values, batch.targets);
  if (!losses.weights || losses.weights.shape() == losses.values.shape())
    losses.weights = only_at_targets(losses.weights ? Operand(losses.weights) : Operand(1), batch.targets);
  return losses;
}

Tensor Objective::record_predictions(const Batch& batch) const {
  const Tensor result =
      model_.predict({.inputs = batch.inputs, .token_types = batch.token_types, .present = batch.present});
  const bool is_one_row = blueprint_.recording->packed && predicts_tokens(model_.traits().task);
  const int64_t rows = is_one_row ? 1 : batch.present.size(0);
  if (result.shape().empty() || result.size(0) != rows) {
    fail(Category::config, "the model predicts {}, but its first axis must be the batch's {} rows",
         to_string(result.spec()), rows);
  }
  return result;
}

PassSums Objective::record(const Batch& batch, Tensor target_count, bool counts_correct) const {
  const bool of_tokens = predicts_tokens(model_.traits().task);
  const int64_t texts = blueprint_.recording->texts ? blueprint_.recording->texts.size(0) : 0;
  if (of_tokens) blueprint_.recording->token_targets = batch.targets;
  if (loss_.on_preferences) {
    PassSums sums = record_preferences(batch);
    if (!counts_correct) sums.correct = sums.judged = {};
    return sums;
  }
  blueprint_.recording->sum_side_term = [batch, of_tokens, texts](Tensor values, Where where) {
    if (of_tokens && values.shape() != batch.targets.shape()) {
      refuse_call(values.graph(), "a side term",
                  fmt::format("its values are {}, but must be shaped like the targets {}",
                              to_string(values.shape()), to_string(batch.targets.shape())),
                  where);
    }
    // A block sees the two texts of a pair as two rows.
    if (!of_tokens && batch.present.size(0) < texts && values.size(0) == texts)
      values = reshape(values, {batch.present.size(0), -1}, where);
    return sum_of_present(of_tokens ? only_at_targets(values, batch.targets) : values, batch.present, where);
  };
  const auto& sources_of_targets = blueprint_.recording->sources;
  if (chunked_ != nullptr && (loss_.is_plain_cross_entropy || loss_.distillation)) {
    const Tensor hidden = chunked_->hidden(batch);
    std::optional<LmHead::Teacher> teacher;
    if (const auto& distillation = loss_.distillation) {
      const auto [states, head] = distillation->teacher.run(*chunked_, batch);
      teacher = {&head, states, distillation->temperature, distillation->weight};
    }
    const auto [loss, correct, by_source] =
        chunked_->head().cross_entropy(hidden, batch.targets, counts_correct, teacher);
    if (sources_of_targets) report_by_source(by_source, /*is_of_head=*/true);
    return {loss, target_count, correct, target_count, batch.targets.size(1)};
  }
  const Losses losses = record_losses(batch);
  const ModuleScope inside(batch.present.graph(), "the loss");
  PassSums sums{sum_of_present(losses.values, batch.present)};
  if (sources_of_targets && losses.values.shape() == batch.targets.shape()) {
    const Tensor sources = sources_of_targets();
    const Tensor by_source = record_manually("the loss", {sources}, sums_all, [&] {
      return reshape(sum(sources * reshape(detach(losses.values), {-1, 1}), {0}), {-1});
    });
    report_by_source(by_source, /*is_of_head=*/false);
  }
  sums.nominal_weight = losses.values.spec().elements() / batch.present.size(0);
  if (losses.weights && losses.weights.shape() != losses.values.shape()) {
    fail(Category::config, "a loss gives the values {}, but the weights {}", to_string(losses.values.shape()),
         to_string(losses.weights.shape()));
  }
  sums.weight = losses.weights ? sum_of_present(losses.weights, batch.present)
                               : count_of(batch.present) * static_cast<double>(sums.nominal_weight);
  const Task task = model_.traits().task;
  if (counts_correct && losses.correct && task != Task::regression && task != Task::autoencoder) {
    sums.correct = sum_of_present(greater(losses.correct, 0), batch.present);
    sums.judged = sum_of_present(greater(losses.correct, -1), batch.present);
  }
  return sums;
}

}  // namespace lockstep
