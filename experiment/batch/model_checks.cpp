#include <lockstep/distributed/placement/propagation.h>
#include <lockstep/experiment/batch/batch.h>
#include <lockstep/experiment/batch/model_checks.h>
#include <lockstep/nn/losses/objective.h>
#include <lockstep/nn/trial.h>

namespace lockstep {
namespace {

/// The model and its loss on one pass of the first replica.
struct PassTrial : Trial {
  struct Options {
    int64_t rows = 0;
    int64_t packed_tokens = 0;  ///< 0 for padded rows.
    int tensor = 1;
    int replicas = 2;
  };

  PassTrial(const Experiment& experiment, const SampleFormat& format, bool training, const Options& options)
      : Trial(experiment.layer_options()) {
    blueprint.options.data = {{options.tensor, options.replicas}, 0, MeshAxis::data};
    blueprint.options.tensor = {{1, options.tensor}, 0};
    MicroBatch::Options batch_options{format};
    sizes = {options.rows};
    if (options.packed_tokens > 0) {
      sizes.push_back(options.packed_tokens);
      batch_options.packing = {narrow<int32_t>(format.inputs.columns())};
    }
    try {
      model = build_model(experiment.config.model, blueprint);
      objective.emplace(*model, experiment.config.loss, blueprint);
      const MicroBatch input({options.rows, options.packed_tokens}, batch_options,
                             states.add("batch", {}).state);
      const Batch batch =
          input.enter(recording.emplace(blueprint, states, constants), blueprint.options.precision, training);
      input_rows = batch.inputs.size(0);
      if (experiment.purpose == Purpose::predict) {
        only_result = objective->record_predictions(batch);
      } else {
        objective->record(batch, {recording->graph, input.target_count()}, /*counts_correct=*/!training);
      }
    } catch (const std::exception&) {
      // If the real sizes do not suit the model either, building its program says so.
      failure = Error::from_current_exception();
    }
  }

  std::optional<Objective> objective;
  std::optional<Error> failure;
};

// False if the model takes neither number of rows.
bool check_samples(const Experiment& experiment, const SampleFormat& format, bool training, int64_t unit) {
  const PassTrial one(experiment, format, training, {3 * unit});
  const PassTrial other(experiment, format, training, {5 * unit});
  if (one.failure || other.failure) return false;
  try {
    check_independence(one, other, MeshAxis::data, "the samples");
    // With AllSamples the size of the whole batch is a number to compute with, but a replica's is not.
    std::optional<PassTrial> whole;
    if (one.sees_all_samples())
      whole.emplace(experiment, format, training, PassTrial::Options{.rows = 6 * unit, .replicas = 1});
    if (!whole || !whole->failure) check_same_numbers(one, whole ? *whole : other, "the samples");
  } catch (const Misplaced& misplaced) {
    misplaced.refuse(
        "so the result would change with the micro-batch size and the number of ranks\n"
        "Only BatchNorm and AllSamples may couple samples.");
  }

  // All else about the tensor axis is checked on each rank's own graph.
  const int tensor = experiment.config.parallel.tensor;
  if (!experiment.model.is_tensor_parallel || (!training && tensor == 1)) return true;
  const PassTrial sharded(experiment, format, training, {.rows = 3 * unit, .tensor = std::max(tensor, 2)});
  try {
    if (!sharded.failure) check_same_numbers(one, sharded, "a ColumnLinear's features");
  } catch (const Misplaced& misplaced) {
    misplaced.refuse(
        "so the model would train differently with parallel.tensor\nUse the number of all features.");
  }
  return true;
}

}  // namespace

void check_layout_independence(const Experiment& experiment, const SampleFormat& format, bool training) {
  // A model that cuts its batch into groups takes only some sizes.
  constexpr int64_t kLargestGroup = 64;
  if (check_samples(experiment, format, training, 1)) return;
  check_samples(experiment, format, training,
                std::clamp<int64_t>(experiment.config.train.batch_size, 2, kLargestGroup));
}

std::optional<std::string> find_need_for_padding(const Experiment& experiment, const SampleFormat& format) {
  const bool training = experiment.purpose == Purpose::train;
  const PassTrial one(experiment, format, training, {3, 1009});
  const PassTrial other(experiment, format, training, {5, 2003});
  try {
    // An op that mixes tokens says more than the wrong shape that it may lead to.
    const Node* trusted = one.recording && other.recording
                              ? check_independence(one, other, MeshAxis::context, "the tokens")
                              : nullptr;
    if (trusted != nullptr)
      return describe_with_source(trusted->op->name(), trusted->origin) + ", has no sharding rule";
  } catch (const Misplaced& misplaced) {
    return fmt::format("{}, {}", misplaced.operation, misplaced.problem);
  }
  if (const std::optional<Error>& error = one.failure ? one.failure : other.failure)
    return (error->operation.empty() ? "the model" : error->operation + ",") +
           " needs the shape of a padded batch";
  if (predicts_tokens(one.model->traits().task)) {
    if (dynamic_cast<const LanguageModel*>(one.model.get()) == nullptr)
      return "the model is no LanguageModel, so its loss may count padding";
    if (experiment.purpose != Purpose::predict && !one.objective->ignores_padding())
      return "its loss is not the built-in cross_entropy, and so may count padding";
  }
  return std::nullopt;
}

}  // namespace lockstep
