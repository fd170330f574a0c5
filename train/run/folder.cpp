#include <lockstep/core/base/log.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/own_models.h>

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
}

void RunFolder::set_micro_batch_size(int64_t samples) {
  const std::lock_guard lock(status_mutex_);
  status_.micro_batch_size = samples;
}

void RunFolder::begin(std::string_view config_yaml, const std::optional<TrainState>& resumed) {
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
  checkpoints_.sweep();
  metrics_.emplace(metrics(), resumed ? bytes_up_to(metrics(), *resumed) : 0);
  write_file_atomically(config(), config_yaml);
  events_.emplace(path_ / "tensorboard", metrics());
}

void RunFolder::add_metrics(int64_t step, const std::string& json_line) {
  if (writes_) {
    metrics_->write(json_line + "\n");
    events_->add(MetricsLine::parse(json_line).value());
  }
  const std::lock_guard lock(status_mutex_);
  status_.step = step;
  if (std::chrono::steady_clock::now() - status_written_at_ > kStatusInterval)
    set_state(RunStatus::State::running);
}

void RunFolder::sync_metrics() const {
  if (writes_) metrics_->sync();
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
  write_status(path_, status_);
  status_written_at_ = std::chrono::steady_clock::now();
}

}  // namespace lockstep
