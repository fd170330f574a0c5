#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/hugging_face/adapter_import.h>
#include <lockstep/experiment/hugging_face/model_folder.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/train/branch.h>
#include <lockstep/train/checkpoint/fingerprint.h>
#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/connect.h>
#include <lockstep/train/memory_budget.h>
#include <lockstep/train/routes/route_check.h>
#include <lockstep/train/run.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/start.h>

namespace lockstep {
namespace {

void refuse_split_tensor_group(const Config& config, const Group& group, const World& world) {
  for (int i = 0; i < group.size; ++i) {
    const int peer = group.member(world.rank(), i);
    if (std::ranges::binary_search(world.local_ranks(), peer)) continue;
    config.settings.section("parallel")
        .refuse("tensor", fmt::format("ranks {} and {} of one tensor group are on different hosts, {} and "
                                      "{}. Each host must run a multiple of "
                                      "that many ranks, with consecutive numbers",
                                      world.rank(), peer, world.hosts()[world.rank()], world.hosts()[peer]));
  }
}

void refuse_idle_changes(const std::vector<std::string>& changes, const std::filesystem::path& run) {
  for (const std::string& change : changes) {
    if (change.starts_with("train.")) continue;  // the same length in other words
    fail(Category::config,
         "{} has finished, so this would change nothing: {}\nSet another output, or make the run longer.",
         run.string(), change);
  }
}

}  // namespace

Run::~Run() {
  watchdog_.on_exit(nullptr);
  activity::begin("shutting down", activity::Depends::on_others);
}

std::optional<StopReason> Run::train(Config config, StopTriggers triggers) {
  if (world_.is_first()) check_run_folder(config);
  folder_ = std::make_shared<RunFolder>(config.output, world_.is_first());
  // Not even a lock touches a finished run, until there proves to be work in it.
  const bool had_finished = world_.holds_on_first(has_finished(config.output));
  if (!had_finished) claim_folder();
  const std::optional<Checkpoint> checkpoint = find_checkpoint(folder_->checkpoints(), world_);
  std::optional<Checkpoint> trunk = open_trunk(config, checkpoint, world_);
  const std::optional<Checkpoint>& source = trunk ? trunk : checkpoint;
  open_experiment(std::move(config), Purpose::train, Experiment::Data::open, source);
  RunIdentity identity = RunIdentity::of(*experiment_, world_.team());
  require_same_on_all_ranks(world_, identity.describe());
  if (world_.is_first()) identity.contents = contents_of(*experiment_);
  const std::vector<std::string> changes =
      checkpoint ? adopt_checkpoint(*checkpoint, *experiment_, identity) : std::vector<std::string>();
  if (trunk) adopt_trunk(*trunk, *experiment_, identity);
  ModelMetadata metadata = world_.is_first() ? metadata_for(*experiment_, source) : ModelMetadata();
  metadata.frozen_fingerprint = check_frozen_weights(*experiment_, source, world_);
  if (checkpoint && checkpoint->manifest.train_state.step == experiment_->steps) {
    refuse_idle_changes(changes, folder_->path());
    if (had_finished && world_.holds_on_first(exists(folder_->model() / "config.json"))) {
      say(fmt::format("The run had finished. The model is in {}", folder_->model().string()));
      return std::nullopt;
    }
  }
  if (had_finished) claim_finished_folder(checkpoint);
  for (const std::string& change : changes) notice(change);
  if (checkpoint) identity.contents.merge(ContentHashes(checkpoint->manifest.identity.contents));

  const auto recorded = source ? source->manifest.identity.find("train.micro_batch_size") : std::nullopt;
  open_engine(recorded ? std::optional<int64_t>(std::stoll(*recorded)) : std::nullopt);
  checkpoints_.emplace(*engine_, *folder_, identity.with_config(experiment_->config), std::move(metadata),
                       watchdog_);
  if (world_.is_first()) triggers.stop_file = folder_->stop_file();
  consensus_.emplace(world_, triggers, layout_.parallel.pipeline);
  const Rollbacks earlier = world_.is_first() && checkpoint ? Rollbacks::of(*folder_) : Rollbacks();
  rollbacks_ = Rollbacks::parse(world_.broadcast(earlier.to_json()));
  start_from(source, /*is_own=*/!trunk, identity.eval_data);
  introduce(*engine_, source);
  is_training_ = true;
  while (true) {
    try {
      return trainer_->run();
    } catch (const SpikeFound& spike) {
      start_from(roll_back(spike.step), /*is_own=*/true, identity.eval_data);
    }
  }
}

void Run::start_from(const std::optional<Checkpoint>& checkpoint, bool is_own, uint32_t eval_data) {
  const TrainState start = load_state(*engine_, checkpoint);
  trainer_.emplace(*engine_, start, checkpoint && is_own, *folder_, *checkpoints_, *consensus_, rollbacks_);
  if (checkpoint && checkpoint->manifest.identity.eval_data != eval_data) trainer_->forget_best_loss();

  world_.barrier();  // an earlier job's files stay as they are until every rank is ready
  if (checkpoint && is_own && world_.is_first()) set_aside(checkpoint->damaged_steps);
  if (checkpoint && !is_own && world_.is_first()) std::filesystem::remove(folder_->metrics());
  folder_->begin(to_yaml(experiment_->config.settings), checkpoint ? std::optional(start) : std::nullopt);
  if (!world_.is_first() || (checkpoint && is_own)) return;
  std::filesystem::remove(folder_->rollbacks());
  std::filesystem::remove(folder_->trunk());
  if (checkpoint)
    write_file_atomically(folder_->trunk(),
                          std::filesystem::absolute(checkpoint->path / "").parent_path().native());
}

// The checkpoints go aside before the decision is written. A job that is killed between the two meets the
// spike again.
Checkpoint Run::roll_back(int64_t spike) {
  engine_->executor.drain();
  checkpoints_->finish();
  const int64_t most = experiment_->config.faults.max_rollbacks;
  if (std::ssize(rollbacks_.dropped.ranges) >= most) {
    fail(Category::numerical,
         "step {} is a spike, and the run has already rolled back {} times\n"
         "Lower optimizer.lr in a branch, or raise faults.max_rollbacks.",
         spike, most);
  }
  if (world_.is_first()) {
    const CheckpointStore& store = folder_->checkpoints();
    const Range steps = rollbacks_.add(spike, store.steps().back() + 1);
    checkpoints_->supersede_after(steps.first - 1);
    write_file_atomically(folder_->rollbacks(), rollbacks_.to_json());
    notice(fmt::format(
        "the run rolls back to step {}, and will skip {}", store.steps().front(),
        steps.count == 1 ? fmt::format("step {}", spike) : fmt::format("steps {}-{}", steps.first, spike)));
  }
  rollbacks_ = Rollbacks::parse(world_.broadcast(rollbacks_.to_json()));
  return find_checkpoint(folder_->checkpoints(), world_).value();
}

Evaluation Run::evaluate(Config config) {
  const WeightSource weights = open_model(std::move(config), Purpose::evaluate, Experiment::Data::open);
  open_engine();
  fill_weights(*engine_, weights);
  const std::optional<Evaluation> evaluation =
      evaluator_.emplace(*engine_).run(consensus_.emplace(world_, StopTriggers()));
  consensus_->raise_failure();
  return *evaluation;
}

TensorSpec Run::open_predictor(const WeightSource& weights, std::shared_ptr<const Dataset> data) {
  predictor_.reset();
  engine_.reset();
  if (data) experiment_->set_eval_data(std::move(data));
  open_engine();
  fill_weights(*engine_, weights);
  return predictor_.emplace(*engine_).spec();
}

void Run::predict(const Predictor::Sink& sink) {
  predictor_->run(consensus_.emplace(world_, StopTriggers()), sink);
  consensus_->raise_failure();
}

bool Run::can_recover_from(const Error& error) const {
  // A GPU that worked until now may work again.
  if (error.category == Category::device) return is_training_ || error.recoverable;
  if (error.category == Category::memory)
    return program_ && program_->step() && !layout_.is_bitwise &&
           program_->step()->split.micro_rows() > least_micro_batch(*experiment_, layout_);
  return error.recoverable;
}

void Run::claim_folder() {
  lock_.emplace(folder_->path(), world_, [this](const Error& error) {
    watchdog_.on_failure(nullptr);  // status.json is the other job's now
    watchdog_.fail(error);
  });
  watchdog_.on_failure([folder = folder_](const Error& error) { folder->record_failure(error); });
  world_.barrier();  // from here on, any rank's error reaches status.json
}

void Run::claim_finished_folder(const std::optional<Checkpoint>& checkpoint) {
  claim_folder();
  if (!world_.is_first() || !checkpoint) return;
  const int64_t newest = checkpoint->damaged_steps.empty() ? checkpoint->manifest.train_state.step
                                                           : checkpoint->damaged_steps[0];
  if (folder_->checkpoints().steps().at(0) != newest)
    fail(Category::io, "another job has just trained on in {}\nStart this one again.",
         folder_->path().string());
}

void Run::open_experiment(Config config, Purpose purpose, Experiment::Data data,
                          const std::optional<Checkpoint>& checkpoint,
                          const std::optional<std::filesystem::path>& model) {
  activity::begin("opening the model and the data");
  layout_ = Layout::of(config, world_.size());
  if (purpose == Purpose::predict) {  // each sample's result is made on one replica
    layout_.parallel.context = 1;
    layout_.is_bitwise = false;
  }
  refuse_split_tensor_group(config, layout_.mesh(world_.rank()).tensor.group, world_);
  std::optional<ModelRecord> trained;
  if (checkpoint) trained = adopt_model(*checkpoint, config, purpose);
  if (model) trained = ModelRecord::of(config.model, *model);
  if (config.train.from && trained && trained->normalisation && !trained->normalisation->mean.empty())
    config.data.arrays.standardize = false;  // the trunk's weights are for its own statistics
  config.data.team = world_.team();
  experiment_.emplace(std::move(config), purpose, data, std::move(trained));
  const auto lacks_base = [](const FrozenModelFolder& frozen) { return !frozen.folder; };
  if ((model || (checkpoint && checkpoint->manifest.identity.find("model.from"))) &&
      std::ranges::any_of(experiment_->frozen_models, lacks_base))
    experiment_->config.loss.refuse_missing(
        "reference", "It was the model that the run started from, which is not at hand.");
  if (world_.is_first()) check_tokenizers(*experiment_);
}

const Backend& Run::open_device(DeviceChoice choice) {
  activity::begin("opening its device");
  if (!backend_.device) backend_ = open_backend_(choice, world_);
  if (backend_.communicator && backend_.device->target().kind == DeviceKind::cuda) {
    watchdog_.on_exit([this] { backend_.communicator->abort(); });
  }
  return backend_;
}

void Run::open_engine(std::optional<int64_t> recorded_micro_batch) {
  experiment_->settle_precision(open_device(experiment_->config.device).device->target().kind);
  program_ = Budget(*experiment_, layout_, world_, backend_).build(recorded_micro_batch);
  warm_up_links(world_, program_->program(), backend_);
  const Budget budget(*experiment_, layout_, world_, backend_);  // with the memory that is left
  if (backend_.communicator && !budget.fits(*program_)) program_ = budget.build(recorded_micro_batch);
  if (program_->step()) {
    const int64_t micro_batch = program_->step()->split.micro_rows();
    if (!layout_.micro_batch) experiment_->config.resolve_micro_batch_size(micro_batch);
    folder_->set_micro_batch_size(micro_batch);
  }
  budget.enforce(*program_);  // all ranks meet there, so status.json has that size if one lacks memory
  check_routes(program_->program(), world_, backend_, experiment_->config.output,
               /*writes=*/folder_ != nullptr);
  engine_.emplace(*experiment_, *program_, world_, backend_);
}

void Run::set_aside(const std::vector<int64_t>& damaged_steps) const {
  for (const int64_t step : damaged_steps) {
    notice(fmt::format("the damaged checkpoint is set aside as {}",
                       folder_->checkpoints().set_aside(step).string()));
  }
}

WeightSource Run::open_model(Config config, Purpose purpose, Experiment::Data data) {
  std::optional<Checkpoint> checkpoint;
  std::optional<std::filesystem::path> model;
  if (!config.output.empty()) {
    const RunFolder folder(config.output, /*writes=*/false);
    checkpoint = find_checkpoint(folder.checkpoints(), world_);
    if (!checkpoint && std::filesystem::exists(folder.model())) {
      model = folder.model();
      adopt_precision_of_run(config);
      config.model = read_model_config(*model);  // it has the overrides that the run was trained with
      config.tuning = {};                        // and its adapters are merged
    }
  }
  if (checkpoint) adopt_precision(*checkpoint, config);
  // Unless some weights were frozen in training, all come from one place, and all can be quantized.
  const bool has_frozen = checkpoint && checkpoint->manifest.identity.is_tuned();
  const bool has_adapter = config.tuning.lora && !config.tuning.lora->from.empty();
  if (!has_frozen && !has_adapter && config.tuning.freeze.empty() && config.tuning.trainable.empty())
    config.tuning.freeze = {"*"};
  open_experiment(std::move(config), purpose, data, checkpoint, model);
  if (!model) model = checkpoint ? checkpoint->path : experiment_->model_folder;
  if (!model)
    fail(Category::data,
         "there is no model to evaluate: output names no run that has one, and model.from is not set");
  if (data == Experiment::Data::open) notice(fmt::format("evaluating {}", model->string()));
  const ModelTraits& traits = experiment_->model.traits;
  if (!checkpoint) {
    const std::vector<LogicalTensor> missing = fresh_head(*model, experiment_->model);
    if (!missing.empty() && traits.task != Task::embedding) {
      fail(Category::data,
           "{} has no {} of the shape {}, so its results would be random\nTrain it first, or check that "
           "output names the run.",
           model->string(), missing[0].name, to_string(missing[0].shape));
    }
    return with_adapter(starting_weights(model, experiment_->config.seed, experiment_->model),
                        experiment_->model);
  }
  check_same_model(checkpoint->manifest.identity, experiment_->config, model->string());
  if (!has_frozen) return checkpoint->final_weights();
  check_frozen_weights(*experiment_, checkpoint, world_);
  return weights_of(*experiment_, checkpoint);
}

}  // namespace lockstep
