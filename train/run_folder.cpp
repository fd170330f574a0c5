#include <nlohmann/json.hpp>

#include <lockstep/core/log.h>
#include <lockstep/train/run_folder.h>

namespace lockstep {
namespace {

constexpr int kFormatVersion = 1;
constexpr std::chrono::seconds kStatusInterval{10};

}  // namespace

RunFolder::RunFolder(std::filesystem::path path, bool writes) : path_(std::move(path)), writes_(writes) {
  if (!writes_) return;
  std::error_code problem;
  std::filesystem::create_directories(path_, problem);
  if (problem) fail(Category::io, "cannot make the output folder {}: {}", path_.string(), problem.message());
}

void RunFolder::begin(std::string_view config_yaml) {
  if (!writes_) return;
  write_file_atomically(path_ / "config.yaml", config_yaml);
  metrics_.emplace(path_ / "metrics.jsonl");
  write_status("running");
}

void RunFolder::add_metrics(int64_t step, const std::string& json_line) {
  step_ = step;
  if (!writes_) return;
  metrics_->write(json_line + "\n");
  if (std::chrono::steady_clock::now() - status_written_at_ > kStatusInterval) write_status("running");
}

void RunFolder::finish() {
  if (!writes_) return;
  metrics_->finish();
  write_status("finished");
}

void RunFolder::record_failure(const Error& error) noexcept {
  try {
    write_status("failed", &error);
  } catch (const std::exception& problem) {
    if (error.category != Category::io) warn(problem.what());
  }
}

void RunFolder::write_status(std::string_view state, const Error* error) {
  nlohmann::ordered_json status{{"version", kFormatVersion}, {"state", state}, {"step", step_.load()}};
  if (error != nullptr) {
    auto& details = status["error"] = {{"category", name_of(error->category)},
                                       {"rank", error->rank.value_or(0)},
                                       {"message", error->message},
                                       {"recoverable", error->recoverable}};
    if (error->step) details["step"] = *error->step;
    if (!error->operation.empty()) details["operation"] = error->operation;
  }
  const std::lock_guard lock(status_mutex_);
  if (failed_) return;
  failed_ = error != nullptr;
  // A message can quote a file name that is not UTF-8.
  write_file_atomically(path_ / "status.json",
                        status.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  if (!failed_) status_written_at_ = std::chrono::steady_clock::now();
}

}  // namespace lockstep
