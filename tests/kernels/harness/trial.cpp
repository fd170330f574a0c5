#include <algorithm>
#include <cmath>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/kernels/ops.h>

#include "checks.h"

namespace lockstep::test {
namespace {

constexpr double kStep = 1e-6;
// An input up to this size is differenced in every element. A larger one is differenced in its first, its
// last and some random elements, and along random directions that involve them all.
constexpr size_t kFewElements = 256;
constexpr int kRandomElements = 10;
constexpr int kRandomDirections = 2;

Array draw(const Input& input, Random& random) {
  Values values(input.spec.elements());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = input.element(i, random);
  return {input.spec, rounded(values, input.spec.dtype)};
}

std::span<std::byte> bytes_of(std::map<Storage, Bytes>& memory, const Value& value) {
  Bytes& block = memory[value.storage];
  block.resize(std::max(block.size(), value.offset + value.spec.bytes()));
  return std::span(block).subspan(value.offset, value.spec.bytes());
}

void store(std::map<Storage, Bytes>& memory, Tensor tensor, const Values& values) {
  std::ranges::copy(encode(values, tensor.dtype()),
                    bytes_of(memory, tensor.graph().values[tensor.id()]).data());
}

Bytes copy_of(std::map<Storage, Bytes>& memory, const Value& value) {
  const std::span<std::byte> bytes = bytes_of(memory, value);
  return {bytes.begin(), bytes.end()};
}

Array load(std::map<Storage, Bytes>& memory, Tensor tensor) {
  return {tensor.spec(), decode(copy_of(memory, tensor.graph().values[tensor.id()]), tensor.dtype())};
}

}  // namespace

Trial::Trial(const OpCase& op_case) : case_(op_case) {
  Random random(case_.op + case_.name);
  for (const Input& input : case_.inputs) {
    inputs_.push_back(Tensor::empty(graph_, input.spec));
    input_values_.push_back(draw(input, random));
    store(initial_, inputs_.back(), input_values_.back().values);
  }
  results_ = case_.record(inputs_);
  forward_nodes_ = graph_.nodes.size();
  if (!case_.differentiated.empty()) record_backward(random);
  if (!case_.reference) return;

  wanted_ = case_.reference(input_values_);
  expect(wanted_.size() == results_.size(), "the reference gives as many results as the op");
  for (Gradient& gradient : gradients_) gradient.slopes = finite_differences(gradient.input, random);
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (!case_.inputs[input].varies) continue;
    Arrays spoiled = input_values_;
    Values& values = spoiled[input].values;
    const auto index = static_cast<size_t>(random.uniform() * static_cast<double>(values.size()));
    values[index] = NAN;
    nan_probes_.push_back({input, index, case_.reference(spoiled)});
  }
}

void Trial::record_backward(Random& random) {
  Tensors outputs;
  for (const size_t result : case_.differentiated) {
    const Tensor output = outputs.emplace_back(results_.at(result));
    seeds_.push_back(Tensor::empty(graph_, output.spec()));
    seed_values_.push_back(draw(normal(output.dtype(), output.shape()), random));
    store(initial_, seeds_.back(), seed_values_.back().values);
  }
  std::vector<Leaf> leaves;
  for (size_t input = 0; input < inputs_.size(); ++input) {
    if (!case_.inputs[input].varies) continue;
    leaves.push_back({inputs_[input], Tensor::empty(graph_, {DType::f32, inputs_[input].shape()})});
    gradients_.push_back({input, leaves.back().gradient});
  }
  const Tensor root = with_gradient(outputs[0], outputs, [&](Backward& pass) {
    for (size_t i = 0; i < seeds_.size(); ++i) pass.add_gradient(i + 1, seeds_[i]);
  });
  differentiate(root, seeds_[0], leaves);
}

std::vector<Trial::Slope> Trial::finite_differences(size_t input, Random& random) const {
  const Values& origin = input_values_[input].values;
  const size_t size = origin.size();
  std::vector<Slope> slopes;
  const auto add_element = [&](size_t index) { slopes.emplace_back().direction.emplace_back(index, 1); };
  if (size <= kFewElements) {
    for (size_t i = 0; i < size; ++i) add_element(i);
  } else {
    add_element(0);
    add_element(size - 1);
    for (int i = 0; i < kRandomElements; ++i) {
      add_element(static_cast<size_t>(random.uniform() * static_cast<double>(size)));
    }
    for (int i = 0; i < kRandomDirections; ++i) {
      Slope& slope = slopes.emplace_back();
      for (size_t index = 0; index < size; ++index) {
        slope.direction.emplace_back(index, random.uniform() < 0.5 ? -1 : 1);
      }
    }
  }

  Arrays moved = input_values_;
  for (Array& array : moved) array.spec.dtype = DType::f32;  // for which references round nothing
  const auto evaluate = [&](const Slope& slope, double step) {
    moved[input].values = origin;
    for (const auto& [index, sign] : slope.direction) moved[input].values[index] += sign * step;
    return case_.reference(moved);
  };
  for (Slope& slope : slopes) {
    const Results above = evaluate(slope, kStep);
    const Results below = evaluate(slope, -kStep);
    for (size_t i = 0; i < seeds_.size(); ++i) {
      const size_t result = case_.differentiated[i];
      for (size_t j = 0; j < above[result].size(); ++j) {
        slope.wanted += seed_values_[i].values[j] * (above[result][j] - below[result][j]) / (2 * kStep);
      }
    }
  }
  return slopes;
}

void Trial::run(std::span<const Node> nodes, HostMemory& memory, const Runner& runner) const {
  for (const Node& node : nodes) {
    if (node.op->is_view()) continue;
    Call call{node.op.get(), graph_.signature_of(node)};
    for (const ValueId input : node.inputs) call.inputs.push_back(copy_of(memory, graph_.values[input]));
    for (const ValueId output : node.outputs) call.outputs.push_back(copy_of(memory, graph_.values[output]));
    try {
      const std::vector<Bytes> outputs = runner(node, call);
      for (size_t i = 0; i < outputs.size(); ++i) {
        std::ranges::copy(outputs[i], bytes_of(memory, graph_.values[node.outputs[i]]).data());
      }
    } catch (Error& error) {
      error.message = fmt::format("node {}, {}: {}", &node - graph_.nodes.data(),
                                  describe(node.op->name(), node.origin), error.message);
      throw;
    }
  }
}

void Trial::check(Device& device, Device* peer) const {
  HostMemory memory = initial_;
  const std::span<const Node> nodes = graph_.nodes;
  run(nodes.first(forward_nodes_), memory,
      [&](const Node&, const Call& call) { return check_call(device, call, case_.tolerance, peer); });
  for (size_t i = 0; i < wanted_.size(); ++i) {
    check_close(fmt::format("result {} against the reference", i), load(memory, results_[i]), wanted_[i],
                case_.tolerance);
  }
  const Tolerance of_sums = case_.tolerance.with_roundings(0, DType::f32);
  run(nodes.subspan(forward_nodes_), memory,
      [&](const Node&, const Call& call) { return check_call(device, call, of_sums, peer); });
  for (const Gradient& gradient : gradients_) check_gradient(gradient, load(memory, gradient.tensor).values);
  if (case_.reference) check_nans(device, memory);
}

void Trial::check_gradient(const Gradient& gradient, const Values& got) const {
  const Tensor input = inputs_[gradient.input];
  // One rounding for the gradient and one for what the forward pass saved, each of the narrowest type.
  const DType dtype = input.dtype() == DType::f32 ? seeds_[0].dtype() : input.dtype();
  const Values allowed = case_.tolerance.with_roundings(2, dtype).allowance(got, DType::f32);
  for (const Slope& slope : gradient.slopes) {
    double along = 0;
    double variance = 0;  // under random signs, the elements' errors add in quadrature
    for (const auto& [index, sign] : slope.direction) {
      along += sign * got[index];
      variance += allowed[index] * allowed[index];
    }
    if (std::abs(along - slope.wanted) <= std::sqrt(variance)) continue;
    fail(Category::numerical,
         "gradient of input {} against finite differences, {}, {}: got {:.9g}, wanted {:.9g} within {:.2g}",
         gradient.input, to_string(input.spec()),
         slope.direction.size() == 1 ? "at " + position_in(input.shape(), slope.direction[0].first)
                                     : "along a random direction",
         along, slope.wanted, std::sqrt(variance));
  }
}

void Trial::check_nans(Device& device, const HostMemory& finished) const {
  const std::span<const Node> nodes = graph_.nodes;
  const Runner once = [&](const Node&, const Call& call) { return GuardedCall(device, call).run(); };
  for (const NanProbe& probe : nan_probes_) {
    HostMemory memory = initial_;
    Array spoiled = input_values_[probe.input];
    spoiled.values[probe.index] = NAN;
    store(memory, inputs_[probe.input], spoiled.values);
    run(nodes.first(forward_nodes_), memory, once);
    for (size_t result = 0; result < results_.size(); ++result) {
      const Array got = load(memory, results_[result]);
      for (size_t i = 0; i < got.values.size(); ++i) {
        if (!std::isnan(probe.wanted[result][i]) || std::isnan(got.values[i])) continue;
        fail(Category::numerical, "with a NaN at {} of input {}, result {} at {}: got {:.9g}, wanted a NaN",
             position_in(spoiled.spec.shape, probe.index), probe.input, result,
             position_in(got.spec.shape, i), got.values[i]);
      }
    }
  }

  // Loss scaling relies on this: an overflow anywhere in the backward pass reaches the weights' gradients.
  HostMemory memory = finished;
  for (const Tensor seed : seeds_) store(memory, seed, Values(seed.spec().elements(), NAN));
  run(nodes.subspan(forward_nodes_), memory, once);
  for (const Gradient& gradient : gradients_) {
    const bool depends =
        std::ranges::any_of(gradient.slopes, [](const Slope& slope) { return slope.wanted != 0; });
    const Values got = load(memory, gradient.tensor).values;
    if (depends && std::ranges::none_of(got, [](double value) { return std::isnan(value); })) {
      fail(Category::numerical, "the results' gradients are NaNs, but that of input {} has none",
           gradient.input);
    }
  }
}

}  // namespace lockstep::test
