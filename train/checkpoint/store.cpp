#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include <sys/stat.h>

#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/checkpoint/store.h>

namespace lockstep {

namespace fs = std::filesystem;

fs::path CheckpointStore::path_of(int64_t step) const {
  return path() / fmt::format("step-{}", step);
}

std::vector<int64_t> CheckpointStore::steps() const {
  std::vector<int64_t> found;
  if (!fs::exists(path())) return found;
  for (const fs::path& entry : fs::directory_iterator(path())) {
    const std::string name = entry.filename();
    const int64_t step = std::strtoll(name.c_str() + name.find('-') + 1, nullptr, 10);
    if (path_of(step).filename() == name) found.push_back(step);
  }
  std::ranges::sort(found, std::greater<>());
  return found;
}

bool CheckpointStore::holds_any() const {
  return std::ranges::any_of(steps(), [&](int64_t step) {
    return fs::exists(path_of(step) / Manifest::kFileName) || fs::exists(path_of(step) / shard_name(0));
  });
}

std::string CheckpointStore::manifest_text(int64_t step) const {
  const fs::path file = path_of(step) / Manifest::kFileName;
  if (!fs::exists(file)) return "";
  const InputFile input(file);
  std::string text(input.size(), '\0');
  input.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

fs::path CheckpointStore::beside(std::string_view name) const {
  struct stat of_run{};
  struct stat of_store{};
  const bool is_elsewhere = lstat(path().c_str(), &of_store) == 0 &&
                            stat(run_folder_.c_str(), &of_run) == 0 &&
                            (S_ISLNK(of_store.st_mode) || of_store.st_dev != of_run.st_dev);
  return (is_elsewhere ? path() : run_folder_) / name;
}

fs::path CheckpointStore::make_draft(int64_t step) const {
  fs::path draft = beside(".saving") / fmt::format("step-{}.{:08x}", step, std::random_device()());
  fs::create_directories(draft);
  return draft;
}

void CheckpointStore::publish(const fs::path& draft, int64_t step) const {
  sync_directory(draft);
  if (fs::create_directory(path())) sync_directory(run_folder_);
  fs::rename(draft, path_of(step));
  sync_directory(path());
}

void CheckpointStore::record_evaluation(int64_t step, double loss, uint32_t eval_data) const {
  std::optional<Manifest> manifest = Manifest::parse(manifest_text(step), path_of(step));
  if (!manifest) return;
  manifest->train_state.eval_loss = loss;
  manifest->identity.eval_data = eval_data;
  write_file_atomically(path_of(step) / Manifest::kFileName, manifest->to_json());
}

void CheckpointStore::remove(int64_t step) const {
  const fs::path draft = make_draft(step);
  fs::rename(path_of(step), draft);
  sync_directory(path());
  fs::remove_all(draft);
}

fs::path CheckpointStore::set_aside(int64_t step, std::string_view folder) const {
  const fs::path aside = beside(folder);
  fs::create_directory(aside);
  fs::path place = aside / path_of(step).filename();
  for (int copy = 2; fs::exists(place); ++copy) place = aside / fmt::format("step-{}.{}", step, copy);
  fs::rename(path_of(step), place);
  return place;
}

void CheckpointStore::supersede_after(int64_t step) const {
  for (const int64_t later : steps()) {
    if (later > step) set_aside(later, "superseded");
  }
  sync_directory(path());
}

std::optional<fs::path> CheckpointStore::other_owner() const {
  if (!fs::exists(path() / ".run")) return std::nullopt;
  const fs::path owner = MappedFile(path() / ".run").text();
  std::error_code moved;
  const bool is_shared =
      equivalent(CheckpointStore(owner).path(), path(), moved) && !equivalent(owner, run_folder_, moved);
  return is_shared ? std::optional(owner) : std::nullopt;
}

void CheckpointStore::claim() const {
  if (is_symlink(path())) write_file_atomically(path() / ".run", resolved_path(run_folder_).native());
}

void CheckpointStore::remove_drafts() const {
  std::error_code still_in_use;  // by a rank of the last job that has not died yet; the next start gets it
  fs::remove_all(beside(".saving"), still_in_use);
}

void Retention::prune(const CheckpointStore& store) {
  std::map<int64_t, Entry> present;
  for (const int64_t step : store.steps()) {
    if (auto known = known_.extract(step)) {
      present.insert(std::move(known));
    } else if (const auto manifest = Manifest::parse(store.manifest_text(step), store.path_of(step))) {
      const RunIdentity& run = manifest->identity;
      present[step] = {parse_integer(run.find("checkpoint.keep").value_or("")).value_or(0),
                       manifest->train_state.is_interim, run.eval_data, manifest->train_state.eval_loss};
    }
  }
  known_ = std::move(present);
  for (const int64_t step : expired(known_, keep_)) store.remove(step);
}

std::vector<int64_t> Retention::expired(const std::map<int64_t, Entry>& checkpoints, int64_t keep) {
  std::map<uint32_t, std::pair<double, int64_t>> best;
  for (const auto& [step, entry] : checkpoints) {
    if (!std::isfinite(entry.eval_loss.value_or(NAN))) continue;
    auto& lowest = best.try_emplace(entry.eval_data, *entry.eval_loss, step).first->second;
    if (*entry.eval_loss <= lowest.first) lowest = {*entry.eval_loss, step};
  }
  std::vector<int64_t> steps;
  int64_t newer = 0;
  for (auto each = checkpoints.rbegin(); each != checkpoints.rend(); ++each) {
    const auto& [step, entry] = *each;
    const bool is_recent =
        entry.is_interim ? each == checkpoints.rbegin() : newer++ < std::max(keep, entry.keep);
    const bool is_best = best.contains(entry.eval_data) && best[entry.eval_data].second == step;
    if (!is_recent && !is_best) steps.push_back(step);
  }
  return steps;
}

}  // namespace lockstep
