#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include <lockstep/data/file.h>
#include <lockstep/train/checkpoint/shelf.h>

namespace lockstep {

namespace fs = std::filesystem;

fs::path CheckpointShelf::path_of(int64_t step) const {
  return shelf() / fmt::format("step-{}", step);
}

std::vector<int64_t> CheckpointShelf::steps() const {
  std::vector<int64_t> found;
  if (!fs::exists(shelf())) return found;
  for (const fs::path& entry : fs::directory_iterator(shelf())) {
    const std::string name = entry.filename();
    const int64_t step = std::strtoll(name.c_str() + name.find('-') + 1, nullptr, 10);
    if (path_of(step).filename() == name) found.push_back(step);
  }
  std::ranges::sort(found, std::greater<>());
  return found;
}

std::string CheckpointShelf::manifest_text(int64_t step) const {
  std::ostringstream text;
  text << std::ifstream(path_of(step) / Manifest::kFileName, std::ios::binary).rdbuf();
  return text.str();
}

fs::path CheckpointShelf::make_draft(int64_t step) const {
  fs::path draft = drafts() / fmt::format("step-{}.{:08x}", step, std::random_device()());
  fs::create_directories(draft);
  return draft;
}

void CheckpointShelf::publish(const fs::path& draft, int64_t step) const {
  sync_directory(draft);
  if (fs::create_directory(shelf())) sync_directory(run_folder_);
  fs::rename(draft, path_of(step));
  sync_directory(shelf());
}

void CheckpointShelf::record_evaluation(int64_t step, double loss, uint32_t eval_data) const {
  std::optional<Manifest> manifest = Manifest::parse(manifest_text(step), path_of(step));
  if (!manifest) return;
  manifest->milestone.eval_loss = loss;
  manifest->identity.eval_data = eval_data;
  write_file_atomically(path_of(step) / Manifest::kFileName, manifest->to_json());
}

void CheckpointShelf::prune(int64_t keep, uint32_t eval_data) const {
  const std::vector<int64_t> all = steps();
  if (std::ssize(all) <= keep) return;
  std::optional<int64_t> best;
  double lowest_loss = INFINITY;
  for (const int64_t step : all) {
    const std::optional<Manifest> manifest = Manifest::parse(manifest_text(step), path_of(step));
    if (manifest && manifest->identity.eval_data == eval_data &&
        manifest->milestone.eval_loss.value_or(NAN) < lowest_loss) {
      lowest_loss = *manifest->milestone.eval_loss;
      best = step;
    }
  }
  for (const int64_t step : std::span(all).subspan(keep)) {
    if (step == best) continue;
    const fs::path doomed = make_draft(step);
    fs::rename(path_of(step), doomed);
    sync_directory(shelf());
    fs::remove_all(doomed);
  }
}

fs::path CheckpointShelf::set_aside(int64_t step) const {
  const fs::path folder = run_folder_ / "damaged";
  fs::create_directory(folder);
  fs::path place = folder / path_of(step).filename();
  for (int copy = 2; fs::exists(place); ++copy) place = folder / fmt::format("step-{}.{}", step, copy);
  fs::rename(path_of(step), place);
  return place;
}

void CheckpointShelf::sweep() const {
  std::error_code still_in_use;  // by a rank of the last job that has not died yet; the next start gets it
  fs::remove_all(drafts(), still_in_use);
}

}  // namespace lockstep
