#include <lockstep/compiler/generation_program.h>

#include "compiler/users_model.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int64_t kModelWidth = UsersModel::kWidth;
constexpr int64_t kFeatures = 7;  // so that two ranks' shares differ

/// Takes the features between a column and a row layer, and the block's input.
using Between = std::function<Tensor(Tensor features, Tensor x)>;

MakeBlock mlp_with(const std::function<Between(const Scope&)>& make, int outputs = 1,
                   int64_t row_inputs = kFeatures) {
  return [=](const Scope& scope) -> Layer {
    std::vector<ColumnLinear::Output> names{{"gate", kFeatures}, {"up", kFeatures}};
    names.resize(outputs);
    return [up = ColumnLinear(scope, kModelWidth, names), between = make(scope),
            down = RowLinear(scope / "down", row_inputs, kModelWidth)](Tensor x) {
      return x + down(between(up(x), x));
    };
  };
}

MakeBlock mlp_with(const Layer& between, int outputs = 1, int64_t row_inputs = kFeatures) {
  return mlp_with([=](const Scope&) -> Between { return [=](Tensor h, Tensor) { return between(h); }; },
                  outputs, row_inputs);
}

MakeBlock only(const Layer& layer) {
  return [=](const Scope&) { return layer; };
}

auto names_line(int line) {
  return HasSubstr(fmt::format("placement_test.cpp:{}", line));
}

class Placing : public UsersModelTest {
 protected:
  std::string refusal_of(const MakeBlock& make) {
    use(make);
    return refusal();
  }

  void expect_right(const MakeBlock& make) {
    ASSERT_EQ(refusal_of(make), "");
    expect_one_ranks_result_on_two();
  }

  std::string refusal_to_generate(const MakeBlock& make) {
    use(make);
    try {
      GenerationProgram(config(overrides).model, {.slots = 2, .capacity = 8}, {});
    } catch (const Error& error) {
      return error.report();
    }
    return "";
  }
};

TEST_F(Placing, ASoftmaxBetweenAColumnAndARowLayerIsRefusedWithItsLine) {
  const int line = __LINE__ + 1;
  const MakeBlock block = mlp_with([](Tensor h) { return softmax(h); });
  EXPECT_THAT(refusal_of(block),
              AllOf(HasSubstr("softmax mixes the features"), HasSubstr("parallel.tensor"), names_line(line)));
  overrides.emplace_back("parallel.tensor=2");
  for (const int rank : {0, 1}) EXPECT_THROW(compile(overrides, rank, 2), Error);
}

TEST_F(Placing, AParameterForEachFeatureBetweenThemIsRefused) {
  const int line = __LINE__ + 3;
  const MakeBlock block = mlp_with([](const Scope& scope) -> Between {
    const Parameter gain = scope.parameter("gain", {kFeatures}, Init::constant(1));
    return [=](Tensor h, Tensor) { return h * gain; };
  });
  EXPECT_THAT(refusal_of(block), AllOf(HasSubstr("multiply joins a shard"), names_line(line)));
}

TEST_F(Placing, ALayerBetweenThemIsRefusedWithTheLineThatCallsIt) {
  const int line = __LINE__ + 3;
  const MakeBlock block = mlp_with([](const Scope& scope) -> Between {
    const LayerNorm norm(scope / "inner_norm", kFeatures);
    return [=](Tensor h, Tensor) { return norm(h); };
  });
  EXPECT_THAT(refusal_of(block), AllOf(HasSubstr("layer_norm in blocks.0.inner_norm"), names_line(line)));
}

TEST_F(Placing, OneParameterForAllFeaturesHasItsGradientSummed) {
  expect_right(mlp_with([](const Scope& scope) -> Between {
    const Parameter slope = scope.parameter("slope", {1}, Init::constant(0.5));
    return [=](Tensor h, Tensor) { return h * sigmoid(h * exp(slope)); };
  }));
}

TEST_F(Placing, AGateThatWouldGetPartOfItsGradientIsRefused) {
  const MakeBlock block = mlp_with([](const Scope& scope) -> Between {
    return
        [gate = Linear(scope / "other", kModelWidth, 1)](Tensor h, Tensor x) { return h * sigmoid(gate(x)); };
  });
  EXPECT_THAT(refusal_of(block),
              HasSubstr("multiply gives a tensor that is not sharded only a shard's part"));
}

TEST_F(Placing, FusedOutputsMustBeTakenApartWhereTheyWereJoined) {
  const auto halves = [](Tensor h) {
    return gelu(slice(h, -1, 0, h.size(-1) / 2)) * slice(h, -1, h.size(-1) / 2, h.size(-1) / 2);
  };
  expect_right(mlp_with(halves, 2));
  expect_right(mlp_with([](Tensor h) { return swiglu(h); }, 2));
  // The row layer would get its inputs in another order.
  EXPECT_THAT(refusal_of(mlp_with([](Tensor h) { return relu(h); }, 2, 2 * kFeatures)),
              HasSubstr("differ in how they hold"));
  // One rank would have all the gates.
  const MakeBlock one_output = [](const Scope& scope) -> Layer {
    return [up = ColumnLinear(scope / "up", kModelWidth, 16),
            down = RowLinear(scope / "down", 8, kModelWidth)](Tensor x) { return down(swiglu(up(x))); };
  };
  EXPECT_THAT(refusal_of(one_output), HasSubstr("swiglu cuts the features"));
}

TEST_F(Placing, AShardsSizeIsNoNumberToComputeWith) {
  EXPECT_THAT(refusal_of(mlp_with([](Tensor h) { return h / static_cast<double>(h.size(-1)); })),
              HasSubstr("divide depends on how many"));
}

TEST_F(Placing, ShardedFeaturesMustNotReachTheHead) {
  const MakeBlock block = [](const Scope& scope) { return ColumnLinear(scope, kModelWidth, kModelWidth); };
  EXPECT_THAT(refusal_of(block), HasSubstr("matmul leaves the features that a ColumnLinear shards"));
}

TEST_F(Placing, DropoutFindsItsPlaceAmongTheFeatures) {
  expect_right(mlp_with([](const Scope& scope) -> Between {
    return [drop = DropoutLayer(scope / "drop", 0.5)](Tensor h, Tensor) { return drop(h); };
  }));
}

TEST_F(Placing, AnOpWithoutARuleWorksWhereItIsRight) {
  expect_right(mlp_with([](Tensor h) { return record(OwnProduct(false, false), {h})[0]; }));
  const auto with_dropout = [](int64_t features) {
    return mlp_with(
        [=](const Scope& scope) -> Between {
          return [drop = DropoutLayer(scope / "drop", 0.5, features)](Tensor h, Tensor) {
            return drop(record(OwnProduct(false, true), {h})[0]);
          };
        },
        2);
  };
  expect_right(with_dropout(kFeatures));
  EXPECT_THAT(refusal_of(with_dropout(0)), HasSubstr("dropout cannot tell where its features are"));
}

TEST_F(Placing, AnAdaptersDropoutNeedsNoRuleOfTheOpBeforeIt) {
  use(mlp_with([](Tensor h) { return record(OwnProduct(false, true), {h})[0]; }, 2));
  overrides.emplace_back("finetune.lora={rank: 2, dropout: 0.5, targets: [down]}");
  EXPECT_EQ(refusal(), "");
  overrides.emplace_back("parallel.tensor=2");
  for (const int rank : {0, 1}) EXPECT_NO_THROW(compile(overrides, rank, 2));
}

TEST_F(Placing, AnOpWithARuleIsChecked) {
  expect_right(mlp_with([](Tensor h) { return record(OwnProduct(true, false), {h})[0]; }));
  EXPECT_THAT(refusal_of(mlp_with([](Tensor h) { return record(OwnProduct(true, true), {h})[0]; }, 2)),
              HasSubstr("own_product mixes the features"));
}

TEST_F(Placing, AnOpAlongTheBatchIsRefusedWithItsLine) {
  const int line = __LINE__ + 1;
  const MakeBlock block = only([](Tensor x) { return x - mean(x, {0}); });
  EXPECT_THAT(refusal_of(block), AllOf(HasSubstr("mean mixes the samples"), names_line(line)));
}

TEST_F(Placing, OtherWaysOfDependingOnTheBatchAreRefused) {
  const std::vector<std::pair<const char*, Layer>> layers{
      {"softmax mixes", [](Tensor x) { return transpose(softmax(transpose(x, 0, 2)), 0, 2); }},
      {"slice mixes", [](Tensor x) { return x + slice(x, 0, 0, 1); }},
      {"slice mixes", [](Tensor x) { return slice(concat({x, x}, 0), 0, 1, x.size(0)); }},
      {"max mixes", [](Tensor x) { return x - max(reshape(x, {-1, kModelWidth}), {0}); }},
      {"matmul mixes",
       [](Tensor x) {
         const Tensor rows = reshape(x, {-1, kModelWidth});
         return matmul(x, matmul(transpose(rows, 0, 1), rows));
       }},
      {"reshape depends", [](Tensor x) { return reshape(softmax(reshape(x, {-1, x.size(0)})), x.shape()); }},
      {"divide depends", [](Tensor x) { return x / static_cast<double>(x.size(0)); }},
      // Only even batches suit it, and which samples meet depends on the layout.
      {"mean mixes", [](Tensor x) {
         const Tensor groups = reshape(x, {2, x.size(0) / 2, -1, kModelWidth});
         return reshape(groups - mean(groups, {1}), {x.size(0), 6, kModelWidth});
       }}};
  for (const auto& [words, layer] : layers) EXPECT_THAT(refusal_of(only(layer)), HasSubstr(words));
}

TEST_F(Placing, TwoViewsOfABatchMayBeStackedAndTakenApart) {
  expect_right([](const Scope& scope) -> Layer {
    return [mixer = scope.parameter("mixer", {6, 6}, Init::normal(0.3))](Tensor x) {
      const Tensor both = tanh(matmul(mixer, concat({x, x * x}, 0)));
      return slice(both, 0, 0, x.size(0)) * slice(both, 0, x.size(0), x.size(0));
    };
  });
}

TEST_F(Placing, TheRowsOfATermMustBeTheSamples) {
  const MakeBlock block = [](const Scope& scope) -> Layer {
    return [=](Tensor x) {
      const Tensor half = slice(mean(x, {-1}), 1, 0, x.size(1) / 2);
      scope.add_loss("stacked", reshape(concat({half, half}, 0), {x.size(0), -1}));
      return x;
    };
  };
  EXPECT_THAT(refusal_of(block), HasSubstr("mixes the samples"));
}

TEST_F(Placing, WhatAllSamplesGivesMayMeetItsCountAndTablesOfItsSize) {
  const auto dividing = [](bool by_all) -> MakeBlock {
    return [=](const Scope& scope) -> Layer {
      return [=, all = AllSamples(scope)](Tensor x) {
        const Tensor own = reshape(x, {x.size(0), -1});
        const Tensor others = all(own);
        const int64_t count = others.size(0);
        const Tensor ones = scope.constant("ones", {count}, std::vector<float>(count, 1));
        const Tensor scores = linear(own, others) * ones;
        return reshape(matmul(scores, others) / static_cast<double>(by_all ? count : x.size(0)), x.shape());
      };
    };
  };
  EXPECT_EQ(refusal_of(dividing(true)), "");
  EXPECT_THAT(refusal_of(dividing(false)), HasSubstr("divide depends on how many of the samples"));
}

TEST_F(Placing, AModelMayThrowAtTheSizesOfATrial) {
  EXPECT_EQ(refusal_of(only([](Tensor x) {
              if (x.size(0) % 2 != 0) throw std::invalid_argument("the batch must be even");
              return tanh(x);
            })),
            "");
}

TEST_F(Placing, DropoutNeedsTheBatchAsItsFirstAxis) {
  const MakeBlock block = [](const Scope& scope) -> Layer {
    return [drop = DropoutLayer(scope, 0.5)](Tensor x) {
      return reshape(drop(reshape(x, {-1, kModelWidth})), x.shape());
    };
  };
  EXPECT_THAT(refusal_of(block), HasSubstr("its first axis is not the batch"));
  // This first axis is as long as the batch of one trial.
  const MakeBlock on_a_weight = [](const Scope& scope) -> Layer {
    return [drop = DropoutLayer(scope, 0.5),
            taps = scope.parameter("taps", {3, kModelWidth}, Init::normal(1))](Tensor x) {
      return x * sum(drop(taps), {0});
    };
  };
  EXPECT_THAT(refusal_of(on_a_weight), HasSubstr("its first axis is not the batch"));
}

TEST_F(Placing, ATableMayHaveARowForEachSampleIfTheyAreAlike) {
  const auto adding = [](bool by_sample) -> MakeBlock {
    return [=](const Scope& scope) -> Layer {
      return [=](Tensor x) {
        std::vector<float> values(x.size(0) * x.size(1));
        for (int64_t i = 0; i < std::ssize(values); ++i)
          values[i] = 0.1F * static_cast<float>(by_sample ? i : i % x.size(1));
        return x + scope.constant("ramp", {x.size(0), x.size(1), 1}, values);
      };
    };
  };
  expect_right(adding(false));
  EXPECT_THAT(refusal_of(adding(true)), HasSubstr("add depends on how many of the samples"));
}

TEST_F(Placing, AWeightMayBeBroadcastToEachSample) {
  expect_right([](const Scope& scope) -> Layer {
    return [token = scope.parameter("token", {kModelWidth}, Init::normal(1))](Tensor x) {
      return concat({broadcast_to(token, {x.size(0), 1, kModelWidth}), slice(x, 1, 0, x.size(1) - 1)}, 1);
    };
  });
}

TEST_F(Placing, GenerationRefusesAMixerThatHasNoCache) {
  const int line = __LINE__ + 1;
  const MakeBlock block = only([](Tensor x) { return x - mean(x, {1}); });
  EXPECT_THAT(refusal_to_generate(block),
              AllOf(HasSubstr("mean mixes the tokens"), HasSubstr("no cache"), names_line(line)));
  EXPECT_EQ(refusal(), "");
}

TEST_F(Placing, GenerationRefusesPositionsThatCountThroughAPass) {
  const MakeBlock block = [](const Scope& scope) -> Layer {
    return [table = scope.parameter("positions", {100, kModelWidth}, Init::normal(1))](Tensor x) {
      return x + slice(table, 0, 0, x.size(1));
    };
  };
  EXPECT_THAT(refusal_to_generate(block), HasSubstr("slice depends on how many of the tokens"));
}

TEST_F(Placing, GenerationTakesWhatWorksTokenByToken) {
  EXPECT_EQ(refusal_to_generate(
                mlp_with([](Tensor h) { return softmax(record(OwnProduct(false, false), {h})[0]); })),
            "");
}

TEST_F(Placing, GenerationIgnoresWhatOnlyASideTermNeeds) {
  const MakeBlock block = [](const Scope& scope) -> Layer {
    return [=](Tensor x) {
      const Tensor usage = mean(softmax(x), {1});
      scope.add_loss("balance", reshape(sum(softmax(x) * usage, {-1}), {x.size(0), -1}));
      return tanh(x);
    };
  };
  EXPECT_EQ(refusal_to_generate(block), "");
  expect_right(block);
}

TEST_F(Placing, AStageThatDetachesItsInputSendsZerosBack) {
  expect_right([](const Scope& scope) -> Layer {
    return [probe = Linear(scope, kModelWidth, kModelWidth)](Tensor x) { return probe(detach(x * 2)); };
  });
}

TEST_F(Placing, AGradientRuleCannotAddASideTerm) {
  const MakeBlock block = [](const Scope& scope) -> Layer {
    return [=](Tensor x) {
      return with_gradient(x, {x}, [=](Backward& pass) {
        scope.add_metric("gradient", reshape(mean(pass.output_gradient(), {-1}), {x.size(0), -1}));
        pass.add_gradient(1, pass.output_gradient());
      });
    };
  };
  EXPECT_THAT(refusal_of(block), HasSubstr("a gradient rule"));
}

TEST_F(Placing, EveryOpOfTheBuiltInModelsHasARule) {
  const std::string bert =
      "model={model_type: bert, hidden_size: 8, num_attention_heads: 2, num_hidden_layers: 1}";
  const std::vector<std::vector<std::string>> cases{
      {kGpt2, "loss.label_smoothing=0.1"},
      {kLlama, "model.model_type=qwen3", "model.num_key_value_heads=2",
       "finetune={lora: {rank: 2, dropout: 0.1}, quantize: q8_0}"},
      {bert, "model.task=embedding"},
      {bert, "model.task=masked_lm"},
      {"model={model_type: resnet, input_shape: [8, 8, 3], depths: [1], hidden_sizes: [8]}"}};
  for (std::vector<std::string> one : cases) {
    if (one.size() > 1) one.emplace_back("data.seq_len=8");  // all but the images
    const Settings settings =
        parse_yaml("{output: run, train: {steps: 1, batch_size: 2}, data: {train: none.h5}}", "a.yaml", one);
    const Experiment experiment(read_config(settings), Purpose::train, Experiment::Data::leave_closed);
    StateTable states;
    Constants constants;
    Blueprint blueprint{.options = experiment.layer_options()};
    const auto model = build_model(experiment.config.model, blueprint);
    const Objective objective(*model, experiment.config.loss, blueprint);
    Recording recording(blueprint, states, constants);
    const MicroBatch input({2}, {*experiment.train_format}, states.add("batch", {}).state);
    objective.record(input.enter(recording, DType::f32, true), {recording.graph, input.target_count()}, true);
    for (const Node& node : recording.graph.nodes)
      EXPECT_TRUE(node.is_manual || node.op->sharding(recording.graph.signature_of(node))) << node.op->name();
  }
}

}  // namespace
}  // namespace lockstep
