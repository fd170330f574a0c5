#include <algorithm>
#include <cmath>

#include <lockstep/core/log.h>
#include <lockstep/train/model_export.h>
#include <lockstep/train/model_import.h>
#include <lockstep/train/trainer.h>
#include <lockstep/train/yaml.h>

namespace lockstep {

Trainer::Trainer(Replica& replica, RunFolder& folder)
    : replica_(replica),
      config_(replica.experiment.config),
      folder_(folder),
      end_position_(config_.train.epochs ? *config_.train.epochs * replica.experiment.train_data->samples()
                                         : std::numeric_limits<int64_t>::max()),
      queue_(replica.executor, *replica.program.step(), replica.program.optimizer()->state()),
      progress_(replica.experiment.steps) {
  if (replica.program.evaluation()) evaluator_.emplace(replica);
}

void Trainer::run() {
  const Experiment& experiment = replica_.experiment;
  LoaderOptions options = replica_.program.step()->split.loader_options();
  options.seed = config_.seed;
  options.shuffle = config_.data.shuffle;
  options.end = end_position_;
  Loader loader(*experiment.train_data, options);

  start_fresh();
  replica_.world.barrier();  // an earlier run's files stay until every rank is ready
  folder_.begin(to_yaml(config_.settings));
  introduce();

  last_step_ended_ = Clock::now();
  for (int64_t step = 1; step <= experiment.steps; ++step) {
    try {
      submit(step, loader.next());
      const int64_t every = config_.train.eval_every;
      const bool pauses = step == experiment.steps || (evaluator_ && every > 0 && step % every == 0);
      while (pauses ? !queue_.empty() : queue_.full() || queue_.has_result()) finish_oldest_step();
      if (pauses && evaluator_) evaluate();
    } catch (Error& error) {
      if (!error.step) error.step = step;
      throw;
    }
  }

  export_model(replica_, folder_.model());
  folder_.finish();
  say(fmt::format("The model is in {}", folder_.model().string()));
}

void Trainer::start_fresh() {
  const Experiment& experiment = replica_.experiment;
  fill_buffer(replica_, replica_.program.store().master(),
              experiment.model_folder ? folder_weights(*experiment.model_folder, experiment)
                                      : fresh_weights(config_.seed));
  const Optimizer& optimizer = *replica_.program.optimizer();
  const UpdateState initial = optimizer.initial_state();
  replica_.executor.write(optimizer.state(), &initial);
  loss_scale_ = initial.loss_scale;
}

void Trainer::introduce() const {
  const Experiment& experiment = replica_.experiment;
  const BatchSplit& split = replica_.program.step()->split;
  int64_t parameters = 0;
  for (const LogicalTensor& tensor : logical_tensors(experiment.blueprint.parameters))
    parameters += element_count(tensor.shape);
  say(fmt::format("Model: {}, {:.2f}M parameters, {}", experiment.model->traits().folders.architecture,
                  static_cast<double>(parameters) / 1e6, name_of(config_.precision)));
  say(fmt::format("Data:  {}; batches of {}, as {} x {} on a rank", experiment.train_data->description(),
                  split.global_rows, split.passes, split.micro_rows));
  say(fmt::format("Ranks: {} data x {} tensor, each on {} with {:.1f} MiB of tensors",
                  experiment.mesh.data.size(), experiment.mesh.tensor.size(),
                  replica_.executor.device().description(),
                  static_cast<double>(replica_.program.program().arena_bytes) / (1 << 20)));
}

void Trainer::submit(int64_t step, const Batch& batch) {
  const DropoutCounters counters{static_cast<uint32_t>(config_.seed),
                                 static_cast<uint32_t>(config_.seed >> 32), static_cast<uint32_t>(step),
                                 narrow<uint32_t>(replica_.program.step()->split.rows.first)};
  queue_.submit(batch,
                {counters, static_cast<float>(learning_rate(config_.schedule, config_.optimizer.lr, step))});
}

int64_t Trainer::samples_in(int64_t step) const {
  return std::min(config_.train.batch_size, end_position_ - (step - 1) * config_.train.batch_size);
}

void Trainer::finish_oldest_step() {
  const auto update = queue_.take<UpdateState>();
  const int64_t step = ++finished_steps_;
  const Clock::time_point now = Clock::now();
  StepMetrics metrics{.step = step,
                      .loss = update.loss,
                      .gradient_norm = update.gradient_norm,
                      .learning_rate = learning_rate(config_.schedule, config_.optimizer.lr, step),
                      .seconds = Seconds(now - std::exchange(last_step_ended_, now)).count(),
                      .tokens = samples_in(step) * replica_.experiment.train_data->seq_len(),
                      .skipped = update.skip != 0};
  if (config_.precision == DType::f16) metrics.loss_scale = loss_scale_;
  folder_.add_metrics(step, to_json(metrics));
  progress_.show(metrics);

  if (metrics.skipped) {
    judge_skipped_step(update);
  } else {
    skipped_in_a_row_ = 0;
  }
  loss_scale_ = update.loss_scale;
}

void Trainer::judge_skipped_step(const UpdateState& update) {
  if (update.targets == 0) {
    if (!std::exchange(warned_of_empty_batch_, true)) {
      warn(fmt::format("every target of step {} is masked; such steps change nothing", finished_steps_));
    }
    return;
  }
  // Gradients that overflow are how the loss scale finds its level.
  if (std::isfinite(update.loss) && update.loss_scale < loss_scale_) return;

  const std::string_view culprit = std::isfinite(update.loss) ? "gradient" : "loss";
  if (config_.faults.on_nonfinite == OnNonfinite::skip && ++skipped_in_a_row_ <= config_.faults.max_skipped) {
    warn(fmt::format("step {} is skipped: its {} is not finite", finished_steps_, culprit));
    return;
  }
  Error error(Category::numerical,
              fmt::format("the {} is not finite\nLower optimizer.lr, or set optimizer.clip_norm.", culprit));
  error.step = finished_steps_;
  throw error;
}

void Trainer::evaluate() {
  const Evaluation evaluation = evaluator_->run();
  folder_.add_metrics(finished_steps_, to_json(evaluation, finished_steps_));
  progress_.show(evaluation, finished_steps_);
}

}  // namespace lockstep
