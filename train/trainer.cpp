#include <algorithm>
#include <cmath>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/train/anomaly.h>
#include <lockstep/train/trainer.h>

namespace lockstep {
namespace {

bool is_multiple(int64_t step, int64_t interval) {
  return interval > 0 && step % interval == 0;
}

}  // namespace

Trainer::Trainer(Engine& engine, const TrainState& start, bool is_saved, RunFolder& folder,
                 CheckpointWriter& checkpoints, Consensus& consensus, Rollbacks rollbacks)
    : engine_(engine),
      experiment_(engine.experiment),
      config_(experiment_.config),
      folder_(folder),
      checkpoints_(checkpoints),
      consensus_(consensus),
      queue_(engine.executor, *engine.program.step(), engine.program.optimizer()->state()),
      rollbacks_(std::move(rollbacks)),
      progress_(experiment_.steps),
      profiler_(engine, start.step + 1),
      flops_(engine),
      reached_(start),
      plateau_(start.plateau),
      saved_step_(is_saved ? start.step : -1),
      has_just_resumed_(is_saved) {
  if (engine.program.evaluation()) evaluator_.emplace(engine);
  if (config_.faults.audit_every > 0) auditor_.emplace(engine);
  if (start.eval_loss) follow_evaluation();
}

std::optional<StopReason> Trainer::run() {
  Loader loader = loader_from(reached_.position);
  // A branch then no longer needs its trunk, and a rollback has somewhere to go.
  if (reached_.step > 0 || config_.faults.on_spike == OnSpike::rollback) save();
  if (evaluation_is_due(reached_.step) && !reached_.eval_loss) {  // a stop cut it short
    evaluate();
    checkpoints_.finish();
    checkpoints_.record_evaluation(reached_);
  }

  last_step_ended_ = saved_at_ = Clock::now();
  for (int64_t step = reached_.step + 1; step <= experiment_.steps && !consensus_.halted(); ++step) {
    if (const HostBatch* batch = begin_step(step, loader)) take_step(step, *batch);
  }
  finish_all_steps();
  profiler_.stop(reached_.step);
  save();
  checkpoints_.finish();
  profiler_.report(folder_.profile());
  consensus_.raise_failure();

  if (!consensus_.stop_reason()) export_model();
  const std::optional<StopReason> reason = consensus_.stop_reason();
  folder_.end(reason);
  say(reason
          ? fmt::format("Stopped with a checkpoint of step {}. The same command carries on.", reached_.step)
          : fmt::format("The model is in {}", folder_.model().string()));
  return reason;
}

void Trainer::export_model() {
  check_that_it_has_learnt();
  const auto patience = Clock::now() + std::chrono::seconds(2);  // a short export is not worth another job
  const auto stops = [&] { return Clock::now() > patience && consensus_.is_asked_to_stop(); };
  if (!checkpoints_.export_model(reached_.step, stops)) consensus_.agree_on_stop();
}

// A bad batch or two at the end do no harm.
void Trainer::check_that_it_has_learnt() const {
  const int64_t skipped = reached_.update.skipped_in_a_row;
  if (skipped >= std::min<int64_t>(3, reached_.step)) {
    fail(Category::numerical,
         "no step after step {} was finite, so no model is written\n"
         "Run it with faults.on_nonfinite=stop in another output to find the op, or lower optimizer.lr.",
         reached_.step - skipped);
  }
  // FP16's first steps only look for a loss scale.
  const bool has_overflowed =
      reached_.update.loss_scale < engine_.program.optimizer()->initial_state().loss_scale;
  if (reached_.update.updates == 0 && !has_overflowed) {
    fail(Category::data, "no step had a target{}, so no model is written\nCheck data.mask and data.targets.",
         config_.train.skip_steps.ranges.empty() ? "" : " outside train.skip_steps");
  }
}

Loader Trainer::loader_from(int64_t position) const {
  LoaderOptions options = engine_.program.step()->split.loader_options();
  options.seed = config_.seed;
  options.shuffle = config_.data.shuffle;
  options.augments = true;
  options.start = position;
  options.origin = reached_.origin;
  options.end = experiment_.end_position;
  return {*experiment_.train_data, options};
}

const HostBatch* Trainer::begin_step(int64_t step, Loader& loader) {
  activity::set_step(step);
  if (profiler_.starts_with(step)) {
    finish_all_steps();
    profiler_.start();
  }
  if (Timeline* timeline = profiler_.timeline()) timeline->set_step(step);
  consensus_.note_memory(engine_.executor.device().bytes_in_use());
  // The save follows this step, which will take about as long as the last.
  const Seconds unsaved = Clock::now() - saved_at_ + step_time_;
  consensus_.note_checkpoint_due(config_.checkpoint.interval && unsaved >= *config_.checkpoint.interval);
  return consensus_.next_batch(loader, engine_.executor.take_pace(), profiler_.timeline());
}

void Trainer::take_step(int64_t step, const HostBatch& batch) {
  consensus_.note_step();
  begun_.push({.tokens = batch.share.tokens,
               .computed_tokens = batch.share.computed_tokens,
               .usage = consensus_.usage()});
  if (config_.faults.detect_anomaly) {
    checkpoints_.finish();  // a finding ends the run, and must not cost it the last checkpoint
    AnomalyFinder finder(engine_);
    const float loss_scale = reached_.update.loss_scale;
    submit(step, batch, &finder);
    finish_all_steps();
    const bool overflow_was_cured =
        reached_.update.loss_scale < loss_scale && reached_.update.skipped_in_a_row == 0;
    if (!overflow_was_cured && !is_dropped(step)) finder.raise_first();
  } else if (auditor_ && is_multiple(step, config_.faults.audit_every)) {
    finish_all_steps();
    checkpoints_.finish();
    auditor_->submit_twice(queue_, batch, header_of(step));
    finish_all_steps();
  } else {
    submit(step, batch, nullptr);
    if (queue_.is_far_enough_ahead()) finish_oldest_step();
  }

  if (profiler_.ends_with(step)) {
    finish_all_steps();
    profiler_.stop(step);
    profiler_.report(folder_.profile());
  }
  if (evaluation_is_due(step)) {
    finish_all_steps();
    evaluate();
  }
  const bool is_asked_for = is_multiple(step, config_.checkpoint.every);
  if (is_asked_for || (consensus_.checkpoint_is_due() && step < experiment_.steps)) {
    finish_all_steps();
    reached_.is_interim = !is_asked_for && config_.checkpoint.every > 0;
    if (reached_.update.skipped_in_a_row == 0) save();  // the next good step will be a better place to resume
  }
}

MicroBatch::Header Trainer::header_of(int64_t step) const {
  const DropoutCounters counters{static_cast<uint32_t>(config_.seed),
                                 static_cast<uint32_t>(config_.seed >> 32), static_cast<uint32_t>(step)};
  MicroBatch::Header header{counters, static_cast<float>(rate_of(step))};
  if (on_spike_at(step) == OnSpike::skip && !may_be_short(step))
    header.limits = reached_.spikes.limits_for(step);
  if (is_dropped(step)) header.limits.loss = -HUGE_VALF;
  return header;
}

void Trainer::submit(int64_t step, const HostBatch& batch, Inspector* inspector) {
  note(profiler_.timeline(), HostTask::queueing);
  engine_.executor.time_on(profiler_.timeline());
  queue_.submit(batch, header_of(step), inspector);
  engine_.executor.time_on(nullptr);
}

void Trainer::finish_oldest_step() {
  note(profiler_.timeline(), HostTask::awaiting);
  const TrainState before = reached_;
  const int64_t samples = std::min(config_.train.batch_size, experiment_.end_position - before.position);
  reached_ = {before.step + 1,
              before.position + samples,
              queue_.take<UpdateState>(),
              std::nullopt,
              plateau_,
              /*is_interim=*/false,
              before.spikes,
              before.origin,
              before.branch_step};
  const UpdateState& update = reached_.update;
  const bool is_spike = judge_step();

  note(profiler_.timeline(), HostTask::reporting);
  activity::begin("writing metrics");
  const Clock::time_point now = Clock::now();
  StepMetrics metrics{.step = reached_.step,
                      .loss = update.loss,
                      .gradient_norm = update.gradient_norm,
                      .learning_rate = rate_of(reached_.step),
                      .seconds = Seconds(now - std::exchange(last_step_ended_, now)).count(),
                      .samples = samples,
                      .tokens = begun_.front().tokens,
                      .computed_tokens = begun_.front().computed_tokens,
                      .skipped = update.skip != 0,
                      .skipped_steps = reached_.step - update.updates,
                      .resumed = std::exchange(has_just_resumed_, false),
                      .time = unix_time(),
                      .peak_flops = flops_.peak,
                      .usage = begun_.front().usage,
                      .checkpoint_stall = std::exchange(checkpoint_stall_, std::nullopt)};
  begun_.pop();
  metrics.is_spike = is_spike;
  const SideTerms& side_terms = engine_.program.step()->side_terms;
  side_terms.add_named(queue_.side_words(), metrics.side_terms);
  for (auto& [name, sum] : metrics.side_terms) sum = update.targets > 0 ? sum / update.targets : 0;
  metrics.side_terms.merge(side_terms.describe_loads(queue_.side_words()));
  const std::span by_source =
      queue_.side_words().subspan(side_terms.by_source.first, side_terms.by_source.count);
  for (size_t i = 0, sources = by_source.size() / 2; i < sources; ++i) {
    if (by_source[sources + i] > 0)
      metrics.loss_by_source[config_.data.mixture[i].name] = by_source[i] / by_source[sources + i];
  }
  step_time_ = Seconds(metrics.seconds);
  metrics.flops = flops_.each * metrics.amount();
  if (config_.precision == DType::f16) metrics.loss_scale = before.update.loss_scale;
  folder_.add_metrics(reached_.step, to_json(metrics));
  progress_.show(metrics);

  if (is_spike) report_spike(before, samples);
  if (update.halted != 0) explain_halt(reached_.step, before.position);
  if (update.skipped_in_a_row > before.update.skipped_in_a_row && !config_.faults.detect_anomaly) {
    warn(fmt::format("step {} is skipped: its {} is not finite", reached_.step,
                     std::isfinite(update.loss) ? "gradient" : "loss"));
  } else if (update.targets == 0 && !std::exchange(warned_of_empty_batch_, true)) {
    warn(fmt::format("every target of step {} is masked; such steps change nothing", reached_.step));
  }
}

OnSpike Trainer::on_spike_at(int64_t step) const {
  const OnSpike chosen = config_.faults.on_spike;
  return chosen == OnSpike::rollback && rollbacks_.follows_widened_range(step) ? OnSpike::skip : chosen;
}

// Adds the step that has been reached to the detector's history, and returns whether it is a spike.
bool Trainer::judge_step() {
  const int64_t step = reached_.step;
  const UpdateState& update = reached_.update;
  if (!std::isfinite(update.loss + update.gradient_norm) || update.targets <= 0 || is_dropped(step) ||
      may_be_short(step))
    return false;
  const bool is_spike = reached_.spikes.limits_for(step).are_passed_by(update.loss, update.gradient_norm);
  reached_.spikes.add({step, update.loss, update.gradient_norm, is_spike});
  return is_spike;
}

void Trainer::report_spike(const TrainState& before, int64_t samples) const {
  constexpr int64_t kMostNamed = 32;
  const std::vector<MixedSource>& sources = experiment_.train_data->sources();
  const MixtureOrder order(sources, config_.seed, config_.data.shuffle, before.origin);
  std::string names;
  for (int64_t i = 0; i < std::min(samples, kMostNamed); ++i) {
    const int64_t sample = order.sample_at(before.position + i);
    const MixedSource& source = *(std::ranges::upper_bound(sources, sample, {}, &MixedSource::first) - 1);
    names += fmt::format("{}{}{}{}", i > 0 ? ", " : "", sample - source.first,
                         source.name.empty() ? "" : " of ", source.name);
  }
  const SpikeDetector::Entry& last = before.spikes.recent.back();
  warn(
      fmt::format("step {} is a spike{}: its loss is {:.4g} and its gradient norm {:.3g}, after {:.4g} and "
                  "{:.3g}\nIts samples are {}{}",
                  reached_.step, reached_.update.skip != 0 ? ", and is skipped" : "", reached_.update.loss,
                  reached_.update.gradient_norm, last.loss, last.gradient_norm, names,
                  samples > kMostNamed ? fmt::format(" and {} more", samples - kMostNamed) : ""));
  if (on_spike_at(reached_.step) == OnSpike::rollback) throw SpikeFound(reached_.step);
}

void Trainer::finish_all_steps() {
  while (!queue_.empty()) finish_oldest_step();
}

// The device has changed nothing since before that step, so running it again gives the same numbers.
void Trainer::explain_halt(int64_t step, int64_t position) {
  while (!queue_.empty()) queue_.take<UpdateState>();
  checkpoints_.finish();
  activity::set_step(step);
  Loader loader = loader_from(position);
  AnomalyFinder finder(engine_);
  submit(step, loader.next(), &finder);
  finder.raise_first();
  fail(Category::numerical,
       "the step gave a NaN or an infinity, but not when it was run again\nSuspect the hardware.");
}

bool Trainer::evaluation_is_due(int64_t step) const {
  return evaluator_ && step > 0 && (step == experiment_.steps || is_multiple(step, config_.train.eval_every));
}

void Trainer::evaluate() {
  note(profiler_.timeline(), HostTask::evaluating);
  const std::optional<Evaluation> evaluation = evaluator_->run(consensus_);
  if (!evaluation) return;
  reached_.eval_loss = evaluation->loss;
  follow_evaluation();
  folder_.add_metrics(reached_.step, to_json(*evaluation, reached_.step));
  progress_.show(*evaluation, reached_.step);
}

// The extra evaluation at a run's end does not count, so a run that is extended goes as a longer one would
// have.
void Trainer::follow_evaluation() {
  if (config_.schedule.type == Schedule::Type::plateau &&
      is_multiple(reached_.step, config_.train.eval_every))
    plateau_ = reached_.plateau.after(*reached_.eval_loss, config_.schedule);
}

double Trainer::rate_of(int64_t step) const {
  return learning_rate(config_.schedule, config_.optimizer.lr, step, plateau_);
}

void Trainer::save() {
  if (std::exchange(saved_step_, reached_.step) == reached_.step) return;
  note(profiler_.timeline(), HostTask::saving);
  const Clock::time_point start = Clock::now();
  if (auditor_) auditor_->compare_replicas(/*has_gathered_weights=*/false);
  checkpoints_.save(reached_);
  saved_at_ = Clock::now();
  checkpoint_stall_ = Seconds(saved_at_ - start).count();
}

}  // namespace lockstep
