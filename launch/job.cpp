#include <lockstep/core/log.h>
#include <lockstep/distributed/watchdog.h>
#include <lockstep/launch/backend.h>
#include <lockstep/launch/job.h>
#include <lockstep/train/model_import.h>
#include <lockstep/train/trainer.h>
#include <lockstep/train/yaml.h>

namespace lockstep {
namespace {

// Everything lives here, outside the try block: freeing GPU memory waits for collectives that a failed job
// will never finish, so an error must be reported before anything is unwound.
class Job {
 public:
  Job(const World& world, Watchdog& watchdog) : world_(world), watchdog_(watchdog) {}

  void run(const ConfigSource& source, Purpose purpose) {
    Config config = read_config(load_yaml(source.file, source.overrides));
    if (purpose == Purpose::train) open_folder(config);
    experiment_.emplace(std::move(config), purpose, world_.rank(), world_.size());
    backend_ = open_backend(experiment_->config.device, world_, experiment_->mesh);
    replica_.emplace(*experiment_, world_, backend_);
    if (purpose == Purpose::train) {
      trainer_.emplace(*replica_, *folder_).run();
    } else {
      evaluate();
    }
    world_.barrier();
  }

 private:
  void open_folder(const Config& config) {
    folder_ = std::make_shared<RunFolder>(config.output, world_.is_first());
    watchdog_.on_failure([folder = folder_](const Error& error) { folder->record_failure(error); });
    world_.barrier();  // from here on, any rank's error reaches status.json
  }

  void evaluate() {
    std::filesystem::path model = RunFolder(experiment_->config.output, /*writes=*/false).model();
    if (!std::filesystem::exists(model)) {
      if (!experiment_->model_folder) {
        fail(Category::data, "there is no model to evaluate: {} does not exist, and model.from is not set",
             model.string());
      }
      model = *experiment_->model_folder;
    }
    notice(fmt::format("evaluating {}", model.string()));
    fill_buffer(*replica_, replica_->program.store().master(), folder_weights(model, *experiment_));
    say(to_json(evaluator_.emplace(*replica_).run(), std::nullopt));
  }

  const World& world_;
  Watchdog& watchdog_;
  std::shared_ptr<RunFolder> folder_;
  std::optional<Experiment> experiment_;
  Backend backend_;
  std::optional<Replica> replica_;
  std::optional<Trainer> trainer_;
  std::optional<Evaluator> evaluator_;
};

}  // namespace

int run_job(const ConfigSource& source, Purpose purpose) {
  const World world;
  if (!world.is_first()) silence_log();
  Watchdog watchdog(world);
  Job job(world, watchdog);
  try {
    job.run(source, purpose);
  } catch (const std::exception&) {
    watchdog.fail(Error::from_current_exception());
  }
  return 0;
}

}  // namespace lockstep
