#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/kernels/ops/elementwise/chain.h>
#include <lockstep/train/engine.h>

namespace lockstep {

/// For a SortedRowsOp that has just run: the rows that are in use of one of its sorted operands.
TensorSpec filled_part(Executor& executor, const Instruction& instruction, const TensorSpec& sorted);

/// Reads the operands of every instruction of one step, to find the first whose result is not finite.
class AnomalyFinder final : public Inspector {
 public:
  explicit AnomalyFinder(Engine& engine) : engine_(engine) {}

  void before(const Instruction& instruction) override;
  void after(const Instruction& instruction) override;

  /// If any rank has found something, throws the error on the rank where it began, and returns on no rank.
  /// All ranks call it.
  void raise_first() const;

 private:
  /// An operand's first element that is not finite, or else its largest.
  struct Extreme {
    float value = 0;
    int64_t index = 0;
  };

  Extreme scan(const Access& access, const TensorSpec& spec);
  std::string describe_input(const Instruction& instruction, size_t input) const;
  std::vector<float> operands_of(const Chain& chain, const Instruction& instruction, int64_t index) const;
  Error describe_finding(const Instruction& instruction, size_t output, Extreme found) const;

  Engine& engine_;
  int64_t instructions_seen_ = 0;
  std::vector<Extreme> inputs_;  // of the current instruction, which may overwrite them
  std::map<size_t, std::vector<std::byte>> overwritten_;  // those of a chain's that it does
  std::optional<Error> finding_;
  bool found_in_collective_ = false;
  std::vector<std::byte> bytes_;
  std::vector<float> values_;
};

}  // namespace lockstep
