#include <algorithm>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/data/format/output_guard.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/lock.h>
#include <lockstep/train/run/model.h>
#include <lockstep/train/run/route_record.h>

namespace lockstep {
namespace {

constexpr std::chrono::seconds kStatusInterval{10};

// How many bytes of a metrics file describe the run up to `state`.
int64_t bytes_up_to(const std::filesystem::path& file, const TrainState& train_state) {
  int64_t kept = 0;
  read_metrics(file, [&](const MetricsLine& line, int64_t end) {
    const bool is_repeated =
        line.step == train_state.step && line.find("eval_loss") && !train_state.eval_loss;
    if (line.step > train_state.step || is_repeated) return false;
    kept = end;
    return true;
  });
  return kept;
}

}  // namespace

RunFolder::RunFolder(std::filesystem::path path, bool writes)
    : path_(std::move(path)), writes_(writes), checkpoints_(path_) {
  if (const std::optional<RunStatus> earlier = read_status(path_))
    status_ = {.state = earlier->state, .step = earlier->step};
  if (writes) reports_.emplace();
}

void RunFolder::set_micro_batch_size(int64_t samples) {
  const std::lock_guard lock(status_mutex_);
  status_.micro_batch_size = samples;
}

void RunFolder::begin(std::string_view config_yaml, const std::optional<TrainState>& resumed) {
  if (writes_) reports_->finish();
  {
    const std::lock_guard lock(status_mutex_);
    status_.step = resumed ? resumed->step : 0;
    set_state(RunStatus::State::running);
  }
  if (!writes_) return;
  if (!resumed && std::filesystem::exists(metrics())) {
    notice(fmt::format("{} holds an earlier run but no checkpoint, so training starts from step 0",
                       path_.string()));
  }
  start_list_of_models(path_);
  checkpoints_.claim();
  checkpoints_.remove_drafts();
  metrics_.emplace(metrics(), resumed ? bytes_up_to(metrics(), *resumed) : 0);
  write_file_atomically(config(), config_yaml);
  events_.emplace(path_ / "tensorboard", metrics());
}

void RunFolder::add_metrics(int64_t step, const std::string& json_line) {
  const auto report = [this, step, json_line] {
    if (writes_) {
      metrics_->write(json_line + "\n");
      events_->add(MetricsLine::parse(json_line).value());
    }
    const std::lock_guard lock(status_mutex_);
    status_.step = step;
    if (std::chrono::steady_clock::now() - status_written_at_ > kStatusInterval)
      set_state(RunStatus::State::running);
  };
  writes_ ? reports_->add(report) : report();
}

void RunFolder::sync_metrics() {
  if (!writes_) return;
  reports_->finish();
  metrics_->sync();
}

void RunFolder::end(std::optional<StopReason> reason) {
  sync_metrics();
  if (writes_) std::filesystem::remove(stop_file());  // it has done its work, and must not stop the next job
  const std::lock_guard lock(status_mutex_);
  status_.reason = reason;
  set_state(reason ? RunStatus::State::stopped : RunStatus::State::finished);
}

void RunFolder::record_failure(const Error& error) noexcept {
  try {
    if (writes_) reports_->finish_within(std::chrono::seconds(2));  // the last steps tell the most
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the status matters more
  }
  try {
    const std::lock_guard lock(status_mutex_);
    if (status_.state == RunStatus::State::finished) return;
    status_.state = RunStatus::State::failed;
    status_.error = error;
    write_status(path_, status_);
  } catch (const std::exception& problem) {
    if (error.category != Category::io) warn(problem.what());
  }
}

void RunFolder::set_state(RunStatus::State state) {
  if (status_.error) return;
  status_.state = state;
  if (!writes_) return;
  // A job that wakes from standing still may get here before its lock notices that another has taken over.
  const std::string owner = RunLock::owner_of(path_);
  if (owner_.empty()) owner_ = owner;
  if (!owner.empty() && owner != owner_) return;
  write_status(path_, status_);
  status_written_at_ = std::chrono::steady_clock::now();
}

void check_run_folder(const Config& config) {
  namespace fs = std::filesystem;
  const RunFolder run(resolved_path(config.output), /*writes=*/false);
  const auto refuse = [&](const std::string& why, std::string_view or_else = "") {
    fail(Category::config, "output is {}, but {}\nSet another output{}.", config.output.string(), why,
         or_else);
  };
  std::error_code absent;
  const auto holds = [&](const fs::path& path) { return exists(path, absent) && !is_empty(path, absent); };

  check_outside_checkpoints(config.output);
  if (!is_directory(run.path(), absent)) return;
  if (const Setting* base = config.model.as_written("from");
      base != nullptr && equivalent(expand_home(base->text), run.model(), absent))
    refuse("the run's model would replace model.from");
  if (holds(run.path() / "config.json")) refuse("that folder holds a model");
  if (const fs::path store = run.checkpoints().path();
      is_symlink(store, absent) && !is_directory(store, absent))
    refuse("its `checkpoints` is a link to no folder", ", or make that folder");
  if (const fs::path store = resolved_path(run.checkpoints().path()); store.parent_path() != run.path() &&
                                                                      store.filename() == "checkpoints" &&
                                                                      read_status(store.parent_path()))
    refuse("its `checkpoints` is a link to those of " + store.parent_path().string());
  if (const std::optional<fs::path> owner = run.checkpoints().other_owner())
    refuse("its `checkpoints` is a link to those of " + owner->string());

  const bool has_status = read_status(run.path()).has_value();
  if (has_status && run.checkpoints().holds_any()) return refuse_foreign_model(config.output);
  if (has_finished(run.path()) || (has_status && holds(run.model())))
    refuse("that run has finished, and has no checkpoint to go on from", ", or remove the folder");
  // A job writes its status and its metrics before the others.
  std::vector<fs::path> foreign{run.model()};
  if (!has_status) foreign.insert(foreign.end(), {run.path() / "status.json", run.metrics()});
  if (!has_status || !exists(run.metrics(), absent))
    foreign.insert(foreign.end(), {run.config(), run.profile(), run.rollbacks()});
  if (holds(run.routes()) && !RouteRecord::parse(MappedFile(run.routes()).text()))
    foreign.push_back(run.routes());
  for (const fs::path& path : foreign) {
    if (holds(path))
      refuse(fmt::format("the run would replace its `{}`, which no run wrote", path.filename().string()));
  }
}

}  // namespace lockstep
