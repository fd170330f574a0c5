#pragma once

#include <gmock/gmock.h>

#include <lockstep/kernels/ops.h>
#include <lockstep/nn/layers/attention.h>
#include <lockstep/nn/layers/layers.h>
#include <lockstep/nn/layers/linear.h>

#include "compiler/simulated_rank.h"
#include "support/tiny_experiment.h"

namespace lockstep {

using Layer = std::function<Tensor(Tensor)>;

/// Declares a block, which takes and gives [batch, length, width].
using MakeBlock = std::function<Layer(const Scope&)>;

/// A user's language model of two such blocks.
class UsersModel final : public LanguageModel {
 public:
  static constexpr int64_t kWidth = 8;

  UsersModel(const Scope& root, const MakeBlock& make)
      : LanguageModel({.task = Task::causal_lm, .inputs = Inputs::tokens, .vocabulary = 257}),
        tokens_(root / "tokens", 257, kWidth),
        blocks_(root / "blocks", 2, [&](const Scope& scope, int64_t) { return make(scope); }),
        head_(root / "head", tokens_, /*tied=*/false) {}

  Tensor hidden(const Batch& batch) const override { return blocks_(tokens_(batch.inputs)); }
  const LmHead& head() const override { return head_; }

 private:
  TokenEmbedding tokens_;
  Stack blocks_;
  LmHead head_;
};

/// x * x, with or without a sharding rule. With `halves`, each row's first half by its second.
struct OwnProduct final : Op {
  OwnProduct(bool has_rule, bool halves) : has_rule(has_rule), halves(halves) {}

  std::string_view name() const override { return "own_product"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    return {inputs[0].with_columns(inputs[0].columns() / (halves ? 2 : 1))};
  }
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    if (!has_rule) return std::nullopt;
    return halves ? ShardingRule::along(signature, {-1}) : ShardingRule::elementwise(signature);
  }
  void backward(Backward& pass) const override {
    const Tensor x = pass.input(0);
    const Tensor dy = pass.output_gradient();
    const int64_t n = dy.size(-1);
    pass.add_gradient(0,
                      halves ? concat({dy * slice(x, -1, n, n), dy * slice(x, -1, 0, n)}, -1) : dy * x * 2);
  }
  Kernel kernel(const Signature& signature, const KernelContext& /*context*/) const override {
    return [y = signature.outputs[0],
            gap = halves ? signature.outputs[0].columns() : 0](const KernelArgs& args) {
      for (int64_t i = 0; i < y.elements(); ++i) {
        const float* x = args.in<float>(0) + i + i / y.columns() * gap;
        args.out<float>(0)[i] = x[0] * x[gap];
      }
    };
  }

  bool has_rule, halves;
};

class UsersModelTest : public TinyExperiment {
 protected:
  struct TwoRanks {
    const char* layout;
    int ranks;
  };

  /// Each way of sharing a step between two ranks, or between two passes of one.
  static constexpr TwoRanks kLayouts[] = {{"parallel.zero=0", 2},
                                          {"parallel.tensor=2", 2},
                                          {"parallel={tensor: 2, sequence: true}", 2},
                                          {"parallel.pipeline=2", 2},
                                          {"train.micro_batch_size=4", 1}};

  /// Makes it the model of the calls that follow.
  void use(const MakeBlock& make) {
    static int count = 0;
    const std::string name = fmt::format("users_{}", count++);
    register_model(name, [make](const Settings& settings, const Scope& root) {
      settings.accept({"vocab_size"});
      return std::make_unique<UsersModel>(root, make);
    });
    experiments.clear();
    overrides = {"model.model_type=" + name, "data.seq_len=6", "train.batch_size=6",
                 "optimizer={type: sgd, lr: 1, clip_norm: 0}"};
  }

  /// All of the report, or nothing if one rank accepts the model.
  std::string refusal() {
    try {
      compile(overrides);
    } catch (const Error& error) {
      EXPECT_EQ(error.category, Category::config) << error.report();
      return error.report();
    }
    return "";
  }

  /// The state after the second step, whose loss and gradients follow from the first one's update.
  UpdateState train(const TwoRanks& where) {
    std::vector<std::string> all = overrides;
    all.emplace_back(where.layout);
    std::vector<std::unique_ptr<RankProgram>> programs;
    std::deque<Loader> loaders;
    std::deque<SimulatedRank> ranks;
    for (int rank = 0; rank < where.ranks; ++rank) {
      const RankProgram& built = *programs.emplace_back(compile(all, rank, where.ranks));
      Loader& loader =
          loaders.emplace_back(*experiments.back().train_data, built.step()->split.loader_options());
      ranks.emplace_back(built, built.program(), loader.next(), 2);
    }
    run_in_some_order(ranks, 0);
    return ranks[0].update_state();
  }

  void expect_one_ranks_result_on_two() {
    const UpdateState one = train({"parallel.zero=0", 1});
    ASSERT_EQ(one.updates, 2);
    for (const TwoRanks& where : kLayouts) {
      const UpdateState two = train(where);
      EXPECT_NEAR(two.loss, one.loss, 2e-5 * one.loss) << where.layout;
      EXPECT_NEAR(two.gradient_norm, one.gradient_norm, 2e-5 * one.gradient_norm) << where.layout;
    }
  }

  std::vector<std::string> overrides;
};

}  // namespace lockstep
