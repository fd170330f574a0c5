#include <random>

#include <gtest/gtest.h>

#include <lockstep/compiler/passes.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/runtime/executor.h>
#include <lockstep/core/verify/memory.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {
namespace {

/// Element-wise ops that read and overwrite states, with broadcasts, casts and other ops among them.
class RandomFormulas {
 public:
  explicit RandomFormulas(unsigned seed) : random_(seed) {
    const int64_t rows = 1 + below(5);
    const int64_t columns = std::array{1, 7, 16, 300}.at(below(4));
    shape_ = {rows, columns};
    for (const Shape& shape : {shape_, shape_, shape_, Shape{columns}, Shape{rows, 1}, Shape{1}}) {
      kept.push_back(states.add("state", {DType::f32, shape}));
      known_.emplace_back(graph, kept.back());
    }
    for (size_t steps = 2 + below(60); steps > 0; --steps) step();
    write(known_.back());
  }

  StateTable states;
  std::vector<StateRef> kept;
  Graph graph;

 private:
  int64_t below(size_t count) { return static_cast<int64_t>(random_() % count); }

  // Mostly a recent one, so that chains grow long.
  Tensor operand() { return known_[below(2) == 0 ? known_.size() - 1 - below(2) : below(known_.size())]; }

  void write(Tensor x) {
    copy_into(known_[below(3)], broadcast_to(x * 1, shape_),
              below(2) == 0 ? Write::replace : Write::accumulate);
  }

  void step() {
    const Tensor a = operand();
    const Tensor b = operand();
    const Tensor c = operand();
    const std::function<Tensor()> choices[] = {
        [&] { return a + b; },
        [&] { return minimum(a * b, 3); },
        [&] { return a - 0.5 * b; },
        [&] { return a / (abs(b) + 1); },
        [&] { return sqrt(abs(a)); },
        [&] { return exp(-abs(a)); },
        [&] { return if_else(greater(a, b), c, a); },
        [&] { return cast(a, DType::bf16); },
        [&] { return cast(a, DType::f32); },
        [&] { return mean(a, {-1}); },
    };
    known_.push_back(choices[below(std::size(choices))]());
    if (below(6) == 0) write(known_.back());
  }

  std::mt19937 random_;
  Shape shape_;
  std::vector<Tensor> known_;
};

struct Outcome {
  std::vector<std::vector<uint32_t>> bits;
  size_t kernels = 0;
};

Outcome run_formulas(unsigned seed, bool keeps_ops_apart) {
  RandomFormulas formulas(seed);
  cpu::CpuDevice device(1);
  Program program;
  add_section(program, std::move(formulas.graph), "formulas", device.target(), {}, 1, keeps_ops_apart);
  program.states = formulas.states.states();
  plan_memory(program);
  verify_memory(program, {{0}});

  Executor executor(program, device, nullptr, false);
  std::mt19937 random(seed);
  for (const StateRef& state : formulas.kept) {
    std::vector<float> values(state.spec.elements());
    for (float& value : values) value = std::normal_distribution<float>()(random);
    executor.write(state, values.data());
  }
  executor.run({0});
  Outcome outcome{.kernels = program.sections[0].instructions.size()};
  for (const StateRef& state : formulas.kept)
    executor.read(state, outcome.bits.emplace_back(state.spec.elements()).data());
  return outcome;
}

TEST(ChainFusion, GivesTheBitsOfSeparateOpsInFewerKernels) {
  size_t separate = 0;
  size_t fused = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    const Outcome apart = run_formulas(seed, true);
    const Outcome together = run_formulas(seed, false);
    ASSERT_EQ(together.bits, apart.bits) << "seed " << seed;
    separate += apart.kernels;
    fused += together.kernels;
  }
  EXPECT_LT(3 * fused, 2 * separate);
}

}  // namespace
}  // namespace lockstep
