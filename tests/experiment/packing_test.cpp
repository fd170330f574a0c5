#include <cmath>
#include <numeric>
#include <random>

#include <gmock/gmock.h>

#include <lockstep/experiment/batch/batch_split.h>
#include <lockstep/experiment/batch/model_checks.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/layers/attention.h>
#include <lockstep/nn/layers/layers.h>

#include "support/tiny_experiment.h"

namespace lockstep {
namespace {

std::vector<int32_t> log_normal_lengths(std::mt19937& random, int64_t count, int32_t longest) {
  std::lognormal_distribution<double> length(std::log(200), 1);
  std::vector<int32_t> lengths(count);
  for (int32_t& each : lengths) each = std::clamp(static_cast<int32_t>(length(random)), 1, longest);
  return lengths;
}

/// Each replica's share, which must between them have each sample once, in passes that have room for them.
std::vector<BatchShare> checked_shares(BatchSplit::Options options, int replicas, int64_t samples,
                                       std::span<const int32_t> lengths) {
  std::vector<BatchShare> shares;
  std::vector<int> taken(samples);
  int64_t computed = 0;
  for (int replica = 0; replica < replicas; ++replica) {
    options.data = Mesh(replica, replicas, 1).data;
    const BatchSplit split(options);
    const BatchShare& share = shares.emplace_back(split.share_out(samples, lengths));
    EXPECT_FALSE(share.passes.empty());
    for (const Pass& pass : share.passes) {
      int64_t tokens = 0;
      for (const int64_t place : std::span(share.places).subspan(pass.first, pass.rows)) {
        ++taken.at(place);
        tokens += options.packing ? lengths[place] : options.row_tokens;
      }
      const PassSize size = split.sizes().at(pass.size);
      EXPECT_LE(pass.rows, size.rows);
      EXPECT_LE(tokens, size.tokens);
      computed += size.tokens;
    }
  }
  EXPECT_THAT(taken, testing::Each(1));
  for (const BatchShare& share : shares) EXPECT_EQ(share.computed_tokens, computed);
  return shares;
}

TEST(BatchSplit, PaddedRowsGoInOrderAndWasteNoRowThatTheReplicasCanShare) {
  for (int64_t batch = 1; batch <= 40; ++batch) {
    for (int replicas = 1; replicas <= 6; ++replicas) {
      const auto shares =
          checked_shares({.global_rows = batch, .limit = 6, .row_tokens = 1}, replicas, batch, {});
      EXPECT_EQ(shares[0].computed_tokens, round_up(batch, int64_t{replicas}));
      int64_t next = 0;
      for (const BatchShare& share : shares) {
        EXPECT_EQ(share.passes.size(), shares[0].passes.size());
        for (const Pass& pass : share.passes) EXPECT_LE(pass.rows, 6);
        for (const int64_t place : share.places) EXPECT_EQ(place, next++);
      }
    }
  }
  EXPECT_EQ(BatchSplit({.global_rows = 32, .limit = 6}).description(), "2 x 6 + 4 x 5");
}

TEST(BatchSplit, CoupledSamplesMeetTheSameOthersWhetherOrNotTheyArePacked) {
  std::mt19937 random(1);
  const std::vector<int32_t> lengths = log_normal_lengths(random, 32, 500);
  BatchSplit::Options options{.global_rows = 32, .limit = 6, .row_tokens = 500, .is_coupled = true};
  for (const bool packs : {false, true}) {
    if (packs) options.packing = PackingRules::for_device(DeviceKind::cpu, 3000);
    const BatchShare share = checked_shares(options, 1, 32, lengths)[0];
    EXPECT_TRUE(std::ranges::is_sorted(share.places));
    for (const Pass& pass : share.passes) EXPECT_EQ(pass.rows, pass.first < 30 ? 6 : 2);
  }
}

TEST(BatchSplit, AnyLengthsArePackedWholeAndReplicasCanAgreeOnTheCount) {
  std::mt19937 random(2);
  const auto up_to = [&](int most) { return std::uniform_int_distribution(1, most)(random); };
  for (int trial = 0; trial < 300; ++trial) {
    const int32_t longest = 1 << up_to(11);
    const int replicas = up_to(5);
    BatchSplit::Options options{.global_rows = up_to(70), .limit = up_to(4), .row_tokens = longest};
    options.packing = PackingRules::for_device(DeviceKind::cpu, options.limit * longest);
    options.packing->same_count = trial % 2 == 0;
    options.packing->wanted_passes = trial % 3 == 0 ? 8 : 1;
    const int64_t samples = up_to(narrow<int>(options.global_rows));  // an epoch's last batch is short
    const std::vector<int32_t> lengths = log_normal_lengths(random, samples, longest);
    const auto shares = checked_shares(options, replicas, samples, lengths);
    EXPECT_EQ(shares[0].tokens, std::reduce(lengths.begin(), lengths.end()));
    for (const BatchShare& share : shares)
      EXPECT_TRUE(!options.packing->same_count || share.passes.size() == shares[0].passes.size());
  }
}

TEST(BatchSplit, NineTenthsOfTheTokensComputedForChatsAreReal) {
  constexpr int32_t kLongest = 6000;
  for (const auto& [device, replicas] :
       {std::pair{DeviceKind::cpu, 1}, {DeviceKind::cpu, 2}, {DeviceKind::cuda, 1}}) {
    std::mt19937 random(3);
    const BatchSplit::Options options{.global_rows = 16,
                                      .limit = 1,
                                      .row_tokens = kLongest,
                                      .packing = PackingRules::for_device(device, kLongest)};
    double real = 0;
    double computed = 0;
    for (int step = 0; step < 125; ++step) {
      const BatchShare share =
          checked_shares(options, replicas, 16, log_normal_lengths(random, 16, kLongest))[0];
      real += static_cast<double>(share.tokens);
      computed += static_cast<double>(share.computed_tokens);
    }
    EXPECT_GT(real / computed, 0.9) << replicas << " replicas";
  }
}

/// (any tensor) -> [length, 1], without a sharding rule.
struct OwnPositions final : Op {
  explicit OwnPositions(int64_t length) : length(length) {}

  std::string_view name() const override { return "own_positions"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> /*inputs*/) const override {
    return {{DType::f32, {length, 1}}};
  }

  int64_t length;
};

using Mixer = std::function<Tensor(Tensor x, const Scope& scope)>;

/// A user's classifier of texts, with something of their own between its embedding and its pooling.
class MixingClassifier final : public Model {
 public:
  MixingClassifier(const Scope& root, Mixer mix)
      : Model({.inputs = Inputs::tokens, .outputs = 8, .vocabulary = 257}),
        root_(root),
        mix_(std::move(mix)),
        tokens_(root / "tokens", 257, 8),
        pool_(root / "pool", TextPoolingKind::mean) {}

  Tensor predict(const Batch& batch) const override {
    const Tensor x = mix_(tokens_(batch.inputs), root_);
    return x.shape().size() == 3 ? pool_(x) : x;
  }

 private:
  Scope root_;
  Mixer mix_;
  TokenEmbedding tokens_;
  TextPooling pool_;
};

class TokenMixing : public TinyExperiment {
 protected:
  std::string need_of(const std::vector<std::string>& overrides) const {
    const Experiment experiment(config(overrides), Purpose::train, Experiment::Data::leave_closed);
    return find_need_for_padding(experiment, *experiment.train_format).value_or("");
  }

  std::string need_with(const Mixer& mix, const std::string& loss = "cross_entropy") const {
    static int count = 0;
    const std::string name = fmt::format("mixing_{}", count++);
    register_model(name, [mix](const Settings& settings, const Scope& root) {
      settings.accept({"vocab_size"});
      return std::make_unique<MixingClassifier>(root, mix);
    });
    return need_of({"model.model_type=" + name, "loss.type=" + loss});
  }
};

TEST_F(TokenMixing, BuiltInModelsNeedNoPadding) {
  const std::string bert =
      "model={model_type: bert, hidden_size: 8, num_attention_heads: 2, num_hidden_layers: 1}";
  for (const char* model : {kGpt2, kLlama}) {
    EXPECT_EQ(need_of({model}), "");
    EXPECT_EQ(need_of({model, "finetune.lora={rank: 2, dropout: 0.1}", "loss.label_smoothing=0.1"}), "");
  }
  for (const std::string task : {"masked_lm", "classification", "embedding"})
    EXPECT_EQ(need_of({bert, "model.task=" + task}), "") << task;
}

TEST_F(TokenMixing, OpsThatWorkTokenByTokenNeedNoPadding) {
  EXPECT_EQ(need_with([](Tensor x, const Scope&) {
              const Tensor heads = softmax(reshape(x, {x.size(0), x.size(1), 2, 4}));
              const Tensor swapped = concat({slice(x, -1, 4, 4), slice(x, -1, 0, 4)}, -1);
              return reshape(heads, x.shape()) * tanh(swapped) - mean(x, {-1}) / 3;
            }),
            "");
}

TEST_F(TokenMixing, WhateverCouldTellPackedRowsFromPaddedOnesIsNamed) {
  const std::vector<std::pair<const char*, Mixer>> mixers{
      {"mean", [](Tensor x, const Scope&) { return x - mean(x, {1}); }},
      {"slice",
       [](Tensor x, const Scope&) { return concat({slice(x, 1, 1, x.size(1) - 1), slice(x, 1, 0, 1)}, 1); }},
      {"slice", [](Tensor x, const Scope&) { return reshape(slice(x, 1, 0, 1), {x.size(0), -1}); }},
      {"matmul", [](Tensor x, const Scope&) { return matmul(softmax(matmul(x, transpose(x, 1, 2))), x); }},
      {"divide", [](Tensor x, const Scope&) { return x / static_cast<double>(x.size(1)); }},
      {"add",
       [](Tensor x, const Scope& scope) {
         std::vector<float> ramp(x.size(1));
         std::iota(ramp.begin(), ramp.end(), 0.0F);
         return x + scope.constant("ramp", {x.size(1), 1}, ramp);
       }},
      {"own_positions",
       [](Tensor x, const Scope& scope) {
         return x + record(OwnPositions(x.size(1)), {scope.constant("base", {1}, {100})})[0];
       }},
      {"attention",
       [](Tensor x, const Scope& scope) {
         const Tensor halves = reshape(concat({x, x, x}, -1), {x.size(0), 2 * x.size(1), -1});
         return reshape(SelfAttention(scope, {.layout = {1, 1, 4}})(halves), x.shape());
       }},
      {"AllSamples", [](Tensor x, const Scope& scope) { return x - mean(AllSamples(scope)(x), {0}); }},
      {"padded batch", [](Tensor x, const Scope&) { return reshape(x, {-1, 16, 8}); }}};
  // AllSamples lets tensors grow with the batch, but not with its tokens.
  register_loss("centred", [](const Settings&, const Scope& scope) {
    return Loss{Loss::Targets::classes,
                [all = AllSamples(scope)](Tensor y, const Batch&) { return Losses{y - mean(all(y), {0})}; }};
  });
  for (const char* loss : {"cross_entropy", "centred"}) {
    EXPECT_EQ(need_with([](Tensor x, const Scope&) { return x; }, loss), "");
    for (const auto& [word, mix] : mixers)
      EXPECT_THAT(need_with(mix, loss), testing::HasSubstr(word)) << loss;
  }
}

TEST_F(TokenMixing, ALossOfLogProbabilitiesCountsPaddingUnlessItIsShapedLikeTheTargets) {
  register_loss("with_an_axis", [](const Settings&, const Scope&) {
    const auto compute = [](Tensor x, const Batch&) {
      const Shape shape{x.size(0), -1, 1};
      return Losses{exp(reshape(-x, shape)), reshape(greater(0, x), shape)};
    };
    return Loss{Loss::Targets::classes, compute, Loss::Takes::log_probabilities};
  });
  EXPECT_THAT(need_of({kGpt2, "loss.type=with_an_axis"}), testing::HasSubstr("padded batch"));
}

}  // namespace
}  // namespace lockstep
