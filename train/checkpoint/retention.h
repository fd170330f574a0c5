#pragma once

#include <map>

#include <lockstep/train/checkpoint/store.h>

namespace lockstep {

/// Decides which checkpoints go. Each stays for as long as the job that wrote it would have kept it, so a
/// rerun with other settings costs none.
class Retention {
 public:
  /// What a manifest says about that.
  struct Terms {
    int64_t keep = 0;
    bool is_interim = false;
    uint32_t eval_data = 0;
    std::optional<double> eval_loss;
  };

  explicit Retention(int64_t keep) : keep_(keep) {}

  /// It reads each manifest once.
  void prune(const CheckpointStore& store);

  /// The steps that neither are among the newest nor have the lowest loss on some evaluation data.
  static std::vector<int64_t> expired(const std::map<int64_t, Terms>& checkpoints, int64_t keep);

 private:
  int64_t keep_;
  std::map<int64_t, Terms> known_;
};

}  // namespace lockstep
