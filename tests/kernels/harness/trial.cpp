#include <algorithm>
#include <cmath>

#include "checks.h"

namespace lockstep::cases {
namespace {

constexpr double kStep = 1e-6;
// An input up to this size is differenced in every element. A larger one is differenced in its first, its
// last and some random elements, and along random directions that involve them all.
constexpr size_t kFewElements = 256;
constexpr int kRandomElements = 10;
constexpr int kRandomDirections = 2;

}  // namespace

Trial::Trial(const OpCase& op_case) : CaseGraph(op_case), case_(op_case) {
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (gradients[input]) gradients_.push_back({input, gradients[input]});
  }
  if (!case_.reference) return;

  wanted_ = case_.reference(input_values);
  expect(wanted_.size() == results.size(), "the reference gives as many results as the op");
  for (Gradient& gradient : gradients_) gradient.slopes = finite_differences(gradient.input);
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (!case_.inputs[input].varies) continue;
    Arrays spoiled = input_values;
    Values& values = spoiled[input].values;
    const auto index = static_cast<size_t>(random.uniform() * static_cast<double>(values.size()));
    values[index] = NAN;
    nan_probes_.push_back({input, index, case_.reference(spoiled)});
  }
}

std::vector<Trial::Slope> Trial::finite_differences(size_t input) {
  const Values& origin = input_values[input].values;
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

  Arrays moved = input_values;
  for (Array& array : moved) array.spec.dtype = DType::f32;  // for which references round nothing
  const auto evaluate = [&](const Slope& slope, double step) {
    moved[input].values = origin;
    for (const auto& [index, sign] : slope.direction) moved[input].values[index] += sign * step;
    return case_.reference(moved);
  };
  for (Slope& slope : slopes) {
    const Results above = evaluate(slope, kStep);
    const Results below = evaluate(slope, -kStep);
    for (size_t i = 0; i < seeds.size(); ++i) {
      const size_t result = case_.differentiated[i];
      for (size_t j = 0; j < above[result].size(); ++j) {
        slope.wanted += seed_values[i].values[j] * (above[result][j] - below[result][j]) / (2 * kStep);
      }
    }
  }
  return slopes;
}

void Trial::run(std::span<const Node> nodes, HostMemory& memory, const Runner& runner) const {
  for (const Node& node : nodes) {
    if (node.op->is_view()) continue;
    try {
      memory.store_outputs(graph, node, runner(node, memory.call_of(graph, node)));
    } catch (Error& error) {
      error.message = fmt::format("node {}, {}: {}", &node - graph.nodes.data(),
                                  describe(node.op->name(), node.origin), error.message);
      throw;
    }
  }
}

void Trial::check(Device& device, Device* peer) const {
  HostMemory memory = initial;
  const std::span<const Node> nodes = graph.nodes;
  run(nodes.first(forward_nodes), memory,
      [&](const Node&, const Call& call) { return check_call(device, call, case_.tolerance, peer); });
  for (size_t i = 0; i < wanted_.size(); ++i) {
    check_close(fmt::format("result {} against the reference", i), memory.load(results[i]), wanted_[i],
                case_.tolerance);
  }
  const Tolerance of_sums = case_.tolerance.with_roundings(0, DType::f32);
  run(nodes.subspan(forward_nodes), memory,
      [&](const Node&, const Call& call) { return check_call(device, call, of_sums, peer); });
  for (const Gradient& gradient : gradients_) check_gradient(gradient, memory.load(gradient.tensor).values);
  if (case_.reference) check_nans(device, memory);
}

void Trial::check_gradient(const Gradient& gradient, const Values& got) const {
  const Tensor input = inputs[gradient.input];
  // One rounding for the gradient and one for what the forward pass saved, each of the narrowest type.
  const DType dtype = input.dtype() == DType::f32 ? seeds[0].dtype() : input.dtype();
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
  const std::span<const Node> nodes = graph.nodes;
  const Runner once = [&](const Node&, const Call& call) { return GuardedCall(device, call).run(); };
  for (const NanProbe& probe : nan_probes_) {
    HostMemory memory = initial;
    Array spoiled = input_values[probe.input];
    spoiled.values[probe.index] = NAN;
    memory.store(inputs[probe.input], spoiled.values);
    run(nodes.first(forward_nodes), memory, once);
    for (size_t result = 0; result < results.size(); ++result) {
      const Array got = memory.load(results[result]);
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
  for (const Tensor seed : seeds) memory.store(seed, Values(seed.spec().elements(), NAN));
  run(nodes.subspan(forward_nodes), memory, once);
  for (const Gradient& gradient : gradients_) {
    const bool depends =
        std::ranges::any_of(gradient.slopes, [](const Slope& slope) { return slope.wanted != 0; });
    const Values got = memory.load(gradient.tensor).values;
    if (depends && std::ranges::none_of(got, [](double value) { return std::isnan(value); })) {
      fail(Category::numerical, "the results' gradients are NaNs, but that of input {} has none",
           gradient.input);
    }
  }
}

}  // namespace lockstep::cases
