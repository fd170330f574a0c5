#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/run/lock.h>
#include <lockstep/train/run/rollbacks.h>

namespace lockstep {
namespace {

bool is_soon_after(int64_t spike, Range dropped) {
  return std::abs(spike - dropped.end()) < 5;
}

void set_later_steps_aside(const RunFolder& run, int64_t step) {
  write_status(run.path(), {.state = RunStatus::State::stopped, .step = step});
  const std::filesystem::path newest =
      run.checkpoints().set_aside(run.checkpoints().steps()[0], "superseded");
  for (const std::filesystem::path& file : {run.metrics(), run.rollbacks()}) {
    if (exists(file)) copy_file(file, newest / file.filename());
  }
  run.checkpoints().supersede_after(step);
}

}  // namespace

Rollbacks Rollbacks::of(const RunFolder& run) {
  return exists(run.rollbacks()) ? parse(std::string(MappedFile(run.rollbacks()).text())) : Rollbacks();
}

Rollbacks Rollbacks::parse(const std::string& text) {
  Rollbacks all;
  try {
    for (const nlohmann::json& one : nlohmann::json::parse(text)) {
      const int32_t first = one.at("first");
      all.dropped.ranges.push_back({first, int64_t{one.at("spike").get<int32_t>()} - first + 1});
    }
  } catch (const nlohmann::json::exception& problem) {
    fail(Category::io, "the run's rollbacks.json is damaged: {}", problem.what());
  }
  return all;
}

std::string Rollbacks::to_json() const {
  nlohmann::json all = nlohmann::json::array();
  for (const Range steps : dropped.ranges)
    all.push_back({{"first", steps.first}, {"spike", steps.end() - 1}});
  return all.dump(2) + "\n";
}

Range Rollbacks::add(int64_t spike, int64_t earliest) {
  constexpr int64_t kWidened = 16;
  const int64_t count = !dropped.ranges.empty() && is_soon_after(spike, dropped.ranges.back()) ? kWidened : 1;
  const int64_t first = std::max(spike - count + 1, earliest);
  return dropped.ranges.emplace_back(Range{first, spike - first + 1});
}

bool Rollbacks::follows_widened_range(int64_t step) const {
  constexpr int64_t kStepsToFindNewLevel = 8;
  for (size_t i = 1; i < dropped.ranges.size(); ++i) {
    const int64_t end = dropped.ranges[i].end();
    if (is_soon_after(end - 1, dropped.ranges[i - 1]) && step >= end && step < end + kStepsToFindNewLevel)
      return true;
  }
  return false;
}

int64_t rewind_run(const std::filesystem::path& folder, int64_t before) {
  const RunFolder run(folder, /*writes=*/false);
  if (!read_status(folder)) fail(Category::data, "{} is not a run", folder.string());
  std::optional<int64_t> reached;
  RunLock::if_free(folder, [&] {
    const std::vector<int64_t> steps = run.checkpoints().steps();
    const auto earlier = std::ranges::find_if(steps, [&](int64_t step) { return step < before; });
    if (earlier == steps.end())
      fail(Category::config, "{} has no checkpoint before step {}\nStart it again with another output.",
           folder.string(), before);
    reached = *earlier;
    Rollbacks kept = Rollbacks::of(run);
    std::vector<Range>& ranges = kept.dropped.ranges;
    while (!ranges.empty() && ranges.back().first > *earlier) ranges.pop_back();
    if (earlier != steps.begin()) set_later_steps_aside(run, *earlier);
    if (exists(run.rollbacks())) write_file_atomically(run.rollbacks(), kept.to_json());
  });
  if (!reached) fail(Category::config, "a job is running in {}\nStop it first.", folder.string());
  return *reached;
}

}  // namespace lockstep
