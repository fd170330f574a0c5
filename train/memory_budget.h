#pragma once

#include <lockstep/train/engine.h>

namespace lockstep {

/// Holds each rank's plan against the memory that it has, before any is allocated. All ranks make the same
/// calls.
class Budget {
 public:
  Budget(const Experiment& experiment, const Layout& layout, const World& world, const Backend& backend);

  /// This rank's program. If the layout has no micro-batch size, it gets one that fits all ranks: see
  /// `with_micro_batch`.
  std::unique_ptr<RankProgram> build(std::optional<int64_t> recorded_micro_batch) const;

  bool fits(const RankProgram& program) const { return std::ranges::max(shortfalls(program)) <= 0; }

  /// If some rank's program does not fit, throws the `memory` error on the one that lacks the most, and
  /// returns on no rank.
  void enforce(const RankProgram& program) const;

 private:
  /// The bytes that each rank lacks on its device.
  std::vector<int64_t> shortfalls(const RankProgram& program) const;

  const Experiment& experiment_;
  const Layout& layout_;
  const World& world_;
  const Backend& backend_;
  size_t available_;
};

}  // namespace lockstep
