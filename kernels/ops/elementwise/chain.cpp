#include <algorithm>

#include <lockstep/kernels/ops/elementwise/chain.h>

namespace lockstep {

Chain Chain::of(const Elementwise& op, const Signature& signature) {
  const TensorSpec& result = signature.outputs[0];
  ChainBuilder builder;
  std::vector<ChainBuilder::Term> terms;
  terms.reserve(op.slots.size());
  for (size_t input = 0; const Elementwise::Slot& slot : op.slots) {
    terms.push_back(slot.number ? ChainBuilder::Term{.number = *slot.number}
                                : builder.read(signature.inputs[input++], result.shape));
  }
  builder.write(builder.compute(op.formula, op.dtype, terms), result);
  return std::move(builder).finish().value();
}

std::vector<TensorSpec> Chain::infer(std::span<const TensorSpec> inputs) const {
  require(std::ranges::equal(inputs, sources, {}, {}, &Source::spec), "the inputs that it was built for",
          inputs);
  return results;
}

ChainBuilder::Term ChainBuilder::read(const TensorSpec& spec, const Shape& shape) {
  // With one element in all, an output may overwrite the input before a later step needs it.
  const bool is_scalar = spec.elements() == 1 && element_count(shape) > 1;
  values_.push_back({.is_input = true, .index = chain_.sources.size(), .is_scalar = is_scalar});
  chain_.sources.push_back({spec, Walk::broadcasting(spec.shape, shape)});
  return {narrow<int>(values_.size()) - 1};
}

ChainBuilder::Term ChainBuilder::compute(Formula formula, DType dtype, std::span<const Term> operands) {
  values_.push_back({.index = chain_.steps.size()});
  ChainStep step{.formula = formula, .dtype = dtype};
  operands_.push_back({-1, -1, -1});
  for (size_t i = 0; i < operands.size(); ++i) {
    step.operands[i].number = operands[i].number;
    operands_.back()[i] = operands[i].value;
    if (operands[i].value >= 0) values_[operands[i].value].last_reader = narrow<int>(chain_.steps.size());
  }
  chain_.steps.push_back(step);
  return {narrow<int>(values_.size()) - 1};
}

void ChainBuilder::write(Term term, const TensorSpec& spec) {
  chain_.steps[values_[term.value].index].output = narrow<int>(chain_.results.size());
  chain_.results.push_back(spec);
}

std::optional<Chain> ChainBuilder::finish() && {
  if (std::ssize(chain_.steps) > Chain::kMostSteps || std::ssize(chain_.sources) > Chain::kMostInputs ||
      std::ssize(chain_.results) > Chain::kMostOutputs)
    return std::nullopt;

  std::vector<int> busy_until;  // for each register, the last step that reads it
  const auto take_register = [&](Made& value, int step) {
    const auto free = std::ranges::find_if(busy_until, [&](int last) { return last <= step; });
    value.home = narrow<int>(free - busy_until.begin());
    (free == busy_until.end() ? busy_until.emplace_back() : *free) = value.last_reader;
  };
  for (Made& value : values_) {
    if (!value.is_input || value.is_scalar) continue;
    take_register(value, -1);
    chain_.sources[value.index].home = value.home;
  }
  for (Made& value : values_) {
    if (value.is_input) continue;
    ChainStep& step = chain_.steps[value.index];
    for (size_t i = 0; i < Elementwise::kMostOperands; ++i) {
      if (operands_[value.index][i] < 0) continue;
      const Made& from = values_[operands_[value.index][i]];
      using Kind = ChainStep::Operand::Kind;
      step.operands[i] = from.is_scalar ? ChainStep::Operand{Kind::scalar, narrow<uint8_t>(from.index)}
                                        : ChainStep::Operand{Kind::vector, narrow<uint8_t>(from.home)};
    }
    take_register(value, narrow<int>(value.index));
    step.result = narrow<uint8_t>(value.home);
  }
  chain_.registers = narrow<int>(busy_until.size());
  if (chain_.registers > Chain::kMostRegisters) return std::nullopt;
  return std::move(chain_);
}

}  // namespace lockstep
