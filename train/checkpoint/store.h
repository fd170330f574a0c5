#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include <lockstep/train/checkpoint/manifest.h>

namespace lockstep {

/// The checkpoints of a run folder. Folders enter and leave checkpoints/ only by a rename, so whenever the
/// job is killed, all that are there are whole. One rank makes the changes.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::filesystem::path run_folder) : run_folder_(std::move(run_folder)) {}

  std::filesystem::path path() const { return run_folder_ / "checkpoints"; }
  std::filesystem::path path_of(int64_t step) const;

  /// The newest first.
  std::vector<int64_t> steps() const;

  /// Whether any is Lockstep's, even a damaged one. Other trainers name their folders alike.
  bool holds_any() const;

  /// Empty if there is none. Throws if it cannot be read.
  std::string manifest_text(int64_t step) const;

  /// Makes an empty folder to write a checkpoint in. No other job, not even one that is still dying, knows
  /// its name.
  std::filesystem::path make_draft(int64_t step) const;

  /// Makes a draft whose files are on disk visible, and lasting.
  void publish(const std::filesystem::path& draft, int64_t step) const;

  /// Adds the result of an evaluation that came after the save.
  void record_evaluation(int64_t step, double loss, uint32_t eval_data) const;

  void remove(int64_t step) const;

  /// Moves a checkpoint out of the way without destroying it, and returns where to.
  std::filesystem::path set_aside(int64_t step, std::string_view folder = "damaged") const;

  /// Does that to all after this step, the newest first.
  void supersede_after(int64_t step) const;

  /// Another run whose `checkpoints` is a link to the same folder, and which has claimed it.
  std::optional<std::filesystem::path> other_owner() const;

  /// Makes this run the owner of a store that lies outside its folder.
  void claim() const;

  /// Removes what a killed job left of saves and removals.
  void remove_drafts() const;

 private:
  /// The folder of this name from which a rename reaches the store.
  std::filesystem::path beside(std::string_view name) const;

  std::filesystem::path run_folder_;
};

/// Decides which checkpoints go. Each stays for as long as the job that wrote it would have kept it, so a
/// rerun with other settings costs none.
class Retention {
 public:
  /// What a manifest says about that.
  struct Entry {
    int64_t keep = 0;
    bool is_interim = false;
    uint32_t eval_data = 0;
    std::optional<double> eval_loss;
  };

  explicit Retention(int64_t keep) : keep_(keep) {}

  /// It reads each manifest once.
  void prune(const CheckpointStore& store);

  /// For when one has changed.
  void forget_manifests() { known_.clear(); }

  /// The steps that neither are among the newest nor have the lowest loss on some evaluation data.
  static std::vector<int64_t> expired(const std::map<int64_t, Entry>& checkpoints, int64_t keep);

 private:
  int64_t keep_;
  std::map<int64_t, Entry> known_;
};

}  // namespace lockstep
