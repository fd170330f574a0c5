#pragma once

#include <array>
#include <string>

#include <lockstep/core/graph/graph.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/shape/walk.h>

namespace lockstep {

/// One formula of a chain. Both back ends interpret a list of these, for some elements at a time.
struct ChainStep {
  struct Operand {
    enum class Kind : uint8_t { number, scalar, vector };

    Kind kind = Kind::number;
    uint8_t index = 0;  ///< Of a scalar, its input. Of a vector, its register.
    float number = 0;
  };

  Formula formula = Formula::copy;
  DType dtype = DType::f32;  ///< The result is rounded to it.
  Operand operands[Elementwise::kMostOperands];
  uint8_t result = 0;  ///< A register.
  int output = -1;     ///< That the result is also written to, if any.
};

/// (inputs) -> the results of some steps, with the bits that an op for each step would give. An element of an
/// input is read before that element of any output is written, so the two may be the same memory.
struct Chain final : Op {
  // These bound a GPU's kernel arguments and shared memory.
  static constexpr int kMostSteps = 32;
  static constexpr int kMostInputs = 12;
  static constexpr int kMostOutputs = 6;
  static constexpr int kMostRegisters = 12;

  struct Source {
    TensorSpec spec;
    Walk walk;
    int home = -1;  ///< The register that it is read into. A scalar has none.
  };

  /// The op that a step was, for messages.
  struct Part {
    std::string name;
    CallSite origin;
  };

  /// A chain of one step.
  static Chain of(const Elementwise& op, const Signature& signature);

  std::string_view name() const override { return label; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t output, size_t input) const override {
    const TensorSpec& source = sources[input].spec;
    return source.dtype == results[output].dtype && source.elements() == results[output].elements();
  }

  std::string label;
  std::vector<Source> sources;
  std::vector<ChainStep> steps;
  std::vector<Part> parts;  ///< For each step, if the chain has been fused.
  std::vector<TensorSpec> results;
  int registers = 0;
};

/// Takes formulas in order, and gives their values registers.
class ChainBuilder {
 public:
  /// A number, or what `read` or `compute` has returned.
  struct Term {
    int value = -1;
    float number = 0;
  };

  /// A further input, which is broadcast to `shape`.
  Term read(const TensorSpec& spec, const Shape& shape);
  Term compute(Formula formula, DType dtype, std::span<const Term> operands);

  /// Makes the result of a `compute` a further output.
  void write(Term term, const TensorSpec& spec);

  /// Nothing if it is beyond the limits of a Chain.
  std::optional<Chain> finish() &&;

 private:
  struct Made {
    bool is_input = false;
    size_t index = 0;  // of the input or the step
    bool is_scalar = false;
    int last_reader = -1;
    int home = -1;
  };

  Chain chain_;
  std::vector<Made> values_;
  std::vector<std::array<int, Elementwise::kMostOperands>> operands_;  // of each step
};

}  // namespace lockstep
