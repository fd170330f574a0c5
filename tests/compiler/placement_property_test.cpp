// Draws small models from the public ops, many of which depend on the layout. Those that one rank accepts
// must give its result on two.

#include <cstdlib>
#include <numeric>
#include <random>

#include "compiler/users_model.h"

namespace lockstep {
namespace {

/// What a step of a drawn block is declared with.
struct Site {
  Scope scope;
  int64_t features;  ///< On all ranks together.
  int axis;
};

/// Gives a tensor shaped like `x`. `earlier` is one too, and `input` is the block's.
using Step = std::function<Tensor(Tensor x, Tensor earlier, Tensor input)>;

Step of_x(const std::function<Tensor(Tensor)>& function) {
  return [=](Tensor x, Tensor, Tensor) { return function(x); };
}

Tensor table_along(const Site& site, Tensor x, float slope) {
  Shape shape{1, 1, 1};
  shape[site.axis] = x.size(site.axis);
  std::vector<float> values(x.size(site.axis));
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0.5F + slope * static_cast<float>(i);
  return site.scope.constant("table", shape, values);
}

const std::vector<std::pair<const char*, std::function<Step(const Site&)>>> kSteps{
    {"tanh", [](const Site&) { return of_x([](Tensor x) { return tanh(x); }); }},
    {"product",
     [](const Site&) -> Step { return [](Tensor x, Tensor y, Tensor) { return x * sigmoid(y); }; }},
    {"choice",
     [](const Site&) -> Step {
       return [](Tensor x, Tensor y, Tensor) { return if_else(greater(y, 0), x, -softplus(y)); };
     }},
    {"detached",
     [](const Site& s) -> Step {
       return [=](Tensor x, Tensor y, Tensor) { return s.axis == 0 ? detach(x) : detach(x) + y; };
     }},
    {"centre", [](const Site& s) { return of_x([=](Tensor x) { return x - mean(x, {s.axis}); }); }},
    {"detached max",
     [](const Site& s) { return of_x([=](Tensor x) { return x - max(detach(x), {s.axis}); }); }},
    {"softmax",
     [](const Site& s) {
       return of_x([=](Tensor x) { return transpose(softmax(transpose(x, s.axis, 2)), s.axis, 2); });
     }},
    {"argmax",
     [](const Site& s) {
       return of_x([=](Tensor x) {
         return x + transpose(one_hot(argmax(transpose(x, s.axis, 2)), x.size(s.axis)), s.axis, 2);
       });
     }},
    {"roll",
     [](const Site& s) {
       return of_x([=](Tensor x) {
         const int64_t n = x.size(s.axis);
         return n == 1 ? x : concat({slice(x, s.axis, 1, n - 1), slice(x, s.axis, 0, 1)}, s.axis);
       });
     }},
    {"twice",
     [](const Site& s) -> Step {
       return [=](Tensor x, Tensor y, Tensor) {
         const Tensor both = silu(concat({x, y}, s.axis));
         const int64_t n = x.size(s.axis);
         return slice(both, s.axis, 0, n) + slice(both, s.axis, n, n);
       };
     }},
    {"flatten",
     [](const Site& s) {
       return of_x([=](Tensor x) {
         const Tensor turned = transpose(x, 0, s.axis);
         return transpose(reshape(mish(reshape(turned, {-1})), turned.shape()), 0, s.axis);
       });
     }},
    {"merged softmax",
     [](const Site& s) {
       return of_x([=](Tensor x) { return reshape(softmax(reshape(x, {x.size(s.axis), -1})), x.shape()); });
     }},
    {"refolded softmax",
     [](const Site& s) {
       return of_x([=](Tensor x) { return reshape(softmax(reshape(x, {-1, x.size(s.axis)})), x.shape()); });
     }},
    {"shuffle",
     [](const Site& s) {
       return of_x([=](Tensor x) { return reshape(transpose(x, s.axis, (s.axis + 1) % 3), x.shape()); });
     }},
    {"self-product",
     [](const Site& s) {
       return of_x([=](Tensor x) {
         const Tensor rows = transpose(x, 0, s.axis);
         return transpose(matmul(tanh(matmul(rows, transpose(rows, 1, 2))), rows), 0, s.axis);
       });
     }},
    {"size",
     [](const Site& s) { return of_x([=](Tensor x) { return x / static_cast<double>(x.size(s.axis)); }); }},
    {"ramp", [](const Site& s) { return of_x([=](Tensor x) { return x * table_along(s, x, 0.1F); }); }},
    {"level", [](const Site& s) { return of_x([=](Tensor x) { return x * table_along(s, x, 0); }); }},
    {"scalar",
     [](const Site& s) {
       return of_x([w = s.scope.parameter("w", {1}, Init::constant(0.7))](Tensor x) { return x * w; });
     }},
    {"broadcast",
     [](const Site& s) {
       return of_x([s, w = s.scope.parameter("w", {1}, Init::constant(0.3))](Tensor x) {
         return x + sum(broadcast_to(w, {x.size(0), x.size(1), 1}), {s.axis}) / 4;
       });
     }},
    {"bias",
     [](const Site& s) {
       return of_x([w = s.scope.parameter("w", {s.features}, Init::normal(1))](Tensor x) { return x + w; });
     }},
    {"gate",
     [](const Site& s) -> Step {
       return [s, gate = Linear(s.scope, UsersModel::kWidth, 1)](Tensor x, Tensor, Tensor input) {
         return x * sigmoid(gate(s.axis == 0 ? input : detach(input)));
       };
     }},
    {"linear", [](const Site& s) { return of_x(Linear(s.scope, s.features, s.features)); }},
    {"norm", [](const Site& s) { return of_x(RmsNorm(s.scope, s.features)); }},
    {"dropout",
     [](const Site& s) {
       return of_x([s, drop = DropoutLayer(s.scope, 0.3)](Tensor x) {
         return transpose(drop(transpose(x, s.axis, 1)), s.axis, 1);
       });
     }},
    {"own op",
     [](const Site& s) {
       return of_x([=](Tensor x) { return record(OwnProduct(s.axis == 0, false), {tanh(x)})[0]; });
     }},
    {"straight through",
     [](const Site&) {
       return of_x([](Tensor x) {
         return with_gradient(detach(tanh(x)), {x},
                              [](Backward& pass) { pass.add_gradient(1, pass.output_gradient()); });
       });
     }},
    {"side loss", [](const Site& s) {
       return of_x([=](Tensor x) {
         s.scope.add_loss("size", reshape(sum(x * x, {-1}), {x.size(0), -1}) / 8);
         return x;
       });
     }}};

struct DrawnBlock {
  /// Steps before the column layer, between the two layers and after the row layer: each a kind and an axis.
  std::array<std::vector<std::pair<size_t, int>>, 3> stretches;
  int64_t features = 0;
  bool is_gated = false;
  size_t gate_after = 0;  ///< So many of the steps between come before swiglu.

  explicit DrawnBlock(unsigned seed) {
    std::mt19937 random(seed);
    features = 2 + static_cast<int64_t>(random() % 8);
    is_gated = random() % 3 == 0;
    for (int steps = 2 + static_cast<int>(random() % 2); steps > 0; --steps) {
      auto& stretch = stretches[random() % 3];
      const size_t kind = random() % kSteps.size();
      stretch.emplace_back(kind, random() % 3);
    }
    gate_after = random() % (stretches[1].size() + 1);
  }

  std::string description() const {
    std::string text =
        fmt::format("{} features{}:", features, is_gated ? fmt::format(", gated after {}", gate_after) : "");
    for (const auto& stretch : stretches) {
      for (const auto& [kind, axis] : stretch) text += fmt::format(" {} along {};", kSteps[kind].first, axis);
      text += " |";
    }
    return text;
  }

  Layer operator()(const Scope& scope) const {
    int count = 0;
    const auto chain = [&](std::span<const std::pair<size_t, int>> drawn, int64_t width) {
      std::vector<Step> steps;
      for (const auto& [kind, axis] : drawn)
        steps.push_back(kSteps[kind].second({scope / count++, width, axis}));
      return [steps](Tensor first, Tensor input) {
        Tensor x = first;
        for (const Step& step : steps) x = step(x, first, input);
        return x;
      };
    };
    std::vector<ColumnLinear::Output> outputs{{"up", features}, {"gate", features}};
    outputs.resize(is_gated ? 2 : 1);
    const auto before = chain(stretches[0], UsersModel::kWidth);
    const auto ungated = chain(std::span(stretches[1]).first(gate_after), features * std::ssize(outputs));
    const auto gated = chain(std::span(stretches[1]).subspan(gate_after), features);
    const auto after = chain(stretches[2], UsersModel::kWidth);
    const ColumnLinear up(scope, UsersModel::kWidth, outputs);
    const RowLinear down(scope / "down", features, UsersModel::kWidth);
    return [=, is_gated = is_gated](Tensor x) {
      const Tensor h = ungated(up(before(x, x)), x);
      // The product is a tensor that a pipeline can pass on, which a detached one is not.
      return after(x + down(gated(is_gated ? swiglu(h) : h, x)), x) * 0.9;
    };
  }
};

using PlacementProperty = UsersModelTest;

TEST_F(PlacementProperty, WhatOneRankAcceptsGivesItsResultOnTwo) {
  const char* asked = std::getenv("LOCKSTEP_PLACEMENT_DRAWS");
  const unsigned draws = asked != nullptr ? std::stoul(asked) : 300;
  unsigned accepted = 0;
  for (unsigned seed = 0; seed < draws; ++seed) {
    const DrawnBlock block(seed);
    SCOPED_TRACE(fmt::format("seed {}, {}", seed, block.description()));
    use(block);
    if (!refusal().empty()) continue;
    ++accepted;
    EXPECT_NO_THROW(expect_one_ranks_result_on_two());
  }
  std::cout << accepted << " of " << draws << " were accepted\n";
  EXPECT_GT(accepted, draws / 6);
  EXPECT_LT(accepted, draws * 5 / 6);
}

}  // namespace
}  // namespace lockstep
