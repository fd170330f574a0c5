#include <lockstep/core/log.h>
#include <lockstep/launch/backend.h>
#include <lockstep/launch/rank_job.h>
#include <lockstep/launch/same_on_all_ranks.h>
#include <lockstep/train/model_import.h>
#include <lockstep/train/start.h>
#include <lockstep/train/yaml.h>

namespace lockstep {

RankJob::~RankJob() {
  watchdog_.on_exit(nullptr);
  activity::begin("shutting down", activity::Depends::on_others);
}

int RankJob::train(Config config, StopTriggers triggers) {
  open_folder(config);
  open_experiment(std::move(config), Purpose::train);
  const RunIdentity identity = RunIdentity::of(*experiment_);
  require_same_on_all_ranks(world_, identity.describe());
  const std::optional<Checkpoint> checkpoint = find_checkpoint(folder_->checkpoints(), world_);
  if (checkpoint) adopt_checkpoint(*checkpoint, *experiment_, identity);

  open_replica();
  const Milestone start = load_state(*replica_, checkpoint);
  checkpoints_.emplace(*replica_, *folder_, identity.with_config(experiment_->config), watchdog_);
  if (world_.is_first()) triggers.stop_file = folder_->stop_file();
  trainer_.emplace(*replica_, start, checkpoint.has_value(), *folder_, *checkpoints_,
                   consensus_.emplace(world_, triggers));

  world_.barrier();  // an earlier job's files stay as they are until every rank is ready
  if (checkpoint && world_.is_first()) set_aside(checkpoint->damaged_steps);
  folder_->begin(to_yaml(experiment_->config.settings), checkpoint ? std::optional(start) : std::nullopt);
  introduce(*replica_, checkpoint);
  is_training_ = true;
  return trainer_->run() ? kStoppedExitCode : 0;
}

int RankJob::evaluate(Config config) {
  const BlockSource weights = open_model_to_evaluate(std::move(config));
  open_replica();
  fill_buffer(*replica_, replica_->program.store().master(), weights);
  const std::optional<Evaluation> evaluation =
      evaluator_.emplace(*replica_).run(consensus_.emplace(world_, StopTriggers()));
  consensus_->raise_failure();
  say(to_json(*evaluation, std::nullopt));
  return 0;
}

bool RankJob::can_recover_from(const Error& error) const {
  if (error.category == Category::device) return is_training_;  // a GPU that worked until now may work again
  if (error.category == Category::memory)
    return program_ && program_->step() && program_->step()->split.micro_rows > 1;
  return error.recoverable;
}

void RankJob::open_folder(const Config& config) {
  lock_.emplace(config.output, world_);
  folder_ = std::make_shared<RunFolder>(config.output, world_.is_first());
  watchdog_.on_failure([folder = folder_](const Error& error) { folder->record_failure(error); });
  world_.barrier();  // from here on, any rank's error reaches status.json
}

void RankJob::open_experiment(Config config, Purpose purpose) {
  activity::begin("opening the model and the data");
  experiment_.emplace(std::move(config), purpose, world_.rank(), world_.size());
}

void RankJob::open_replica() {
  activity::begin("opening its device");
  backend_ = open_backend(experiment_->config.device, world_, experiment_->mesh);
  if (backend_.communicator && backend_.device->target().kind == DeviceKind::cuda) {
    watchdog_.on_exit([this] { backend_.communicator->abort(); });
  }
  activity::begin("building its program");
  program_.emplace(*experiment_, backend_.device->target());
  if (program_->step()) folder_->set_micro_batch_size(program_->step()->split.micro_rows);
  world_.barrier();  // so that status.json has that size if any rank runs out of memory
  replica_.emplace(*experiment_, *program_, world_, backend_);
}

void RankJob::set_aside(const std::vector<int64_t>& damaged_steps) const {
  for (const int64_t step : damaged_steps) {
    notice(fmt::format("the damaged checkpoint is set aside as {}",
                       folder_->checkpoints().set_aside(step).string()));
  }
}

BlockSource RankJob::open_model_to_evaluate(Config config) {
  std::optional<Checkpoint> checkpoint;
  std::optional<std::filesystem::path> model;
  if (!config.output.empty()) {
    const RunFolder folder(config.output, /*writes=*/false);
    checkpoint = find_checkpoint(folder.checkpoints(), world_);
    if (!checkpoint && std::filesystem::exists(folder.model())) {
      model = folder.model();
      config.model = read_model_config(*model);  // it has the overrides that the run was trained with
    }
  }
  open_experiment(std::move(config), Purpose::evaluate);
  if (!model) model = checkpoint ? checkpoint->path : experiment_->model_folder;
  if (!model)
    fail(Category::data,
         "there is no model to evaluate: output names no run that has one, and model.from is not set");
  notice(fmt::format("evaluating {}", model->string()));
  if (!checkpoint) return folder_weights(*model, *experiment_);
  check_same_model(checkpoint->manifest.identity, RunIdentity().with_config(experiment_->config),
                   model->string());
  return checkpoint->tensors(kTensorKinds[0]);
}

}  // namespace lockstep
