#include <gtest/gtest.h>

#include <lockstep/core/settings/yaml.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/tools/generate/decoder.h>

namespace lockstep {
namespace {

constexpr int64_t kWords = 4;

/// (x [1, tokens, width], slots) -> (each token's sum with those before it in its sequence, the sums so far)
struct RunningSum final : Op {
  explicit RunningSum(TensorSpec state) : state(std::move(state)) {}

  std::string_view name() const override { return "running_sum"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override {
    return {inputs[0], state};
  }
  bool can_accumulate(size_t output) const override { return output == 1; }
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::elementwise(signature);
    rule.inputs.resize(1);
    return rule;
  }
  Kernel kernel(const Signature& signature, const KernelContext& /*context*/) const override {
    return [elements = signature.inputs[0].elements()](const KernelArgs& args) {
      for (int64_t i = 0; i < elements; ++i) {
        const int32_t slot = args.in<int32_t>(1)[i / kWords];
        args.out<float>(0)[i] =
            slot < 0 ? 0 : args.out<float>(1)[slot * kWords + i % kWords] += args.in<float>(0)[i];
      }
    };
  }

  TensorSpec state;
};

/// Calls one recurrent layer twice.
class Summer final : public LanguageModel {
 public:
  Summer(const Settings& /*settings*/, const Scope& root)
      : LanguageModel({.task = Task::causal_lm, .inputs = Inputs::tokens, .vocabulary = kWords}),
        layer_(root / "layer"),
        tokens_(root / "tokens", kWords, kWords),
        head_(root / "head", tokens_, /*tied=*/true) {}

  Tensor hidden(const Batch& batch) const override { return add_up(add_up(tokens_(batch.inputs))); }
  const LmHead& head() const override { return head_; }

 private:
  Tensor add_up(Tensor x) const {
    Recording& recording = Recording::of(layer_);
    const Tensor state = recording.state(layer_, {DType::f32, {recording.sequences->count, kWords}});
    return record_into({{}, state}, Write::accumulate, RunningSum(state.spec()),
                       {x, recording.sequences->slots})[0];
  }

  Scope layer_;
  TokenEmbedding tokens_;
  LmHead head_;
};

void identity_matrix(const LogicalTensor& /*tensor*/, const Rectangle& part, float* values) {
  for (int64_t row = part.rows.first; row < part.rows.end(); ++row) {
    for (int64_t column = part.columns.first; column < part.columns.end(); ++column)
      *values++ = row == column ? 1 : 0;
  }
}

// With one-hot embeddings, the first sum counts each word. So after n tokens, token i has been added n - i
// times.
TEST(Decoder, EachCallOfALayerCarriesItsOwnStateForEachSequence) {
  register_model<Summer>("summer");
  const World world;
  const Backend backend{.device = std::make_unique<cpu::CpuDevice>(1), .host_bytes = 1 << 20};
  Decoder decoder(parse_yaml("model_type: summer", "model.yaml"), identity_matrix,
                  {.slots = 2, .capacity = 8}, world, backend);
  const auto logits = [&](int slot) {
    return std::vector(decoder.logits(slot).begin(), decoder.logits(slot).end());
  };

  decoder.run(std::vector<Decoder::Token>{{2, 0, 0}, {1, 0, 1}, {3, 1, 0}});
  EXPECT_EQ(logits(0), (std::vector<float>{0, 1, 2, 0}));
  EXPECT_EQ(logits(1), (std::vector<float>{0, 0, 0, 1}));
  decoder.run(std::vector<Decoder::Token>{{0, 1, 1}, {2, 0, 2}});
  EXPECT_EQ(logits(0), (std::vector<float>{0, 2, 4, 0}));
  EXPECT_EQ(logits(1), (std::vector<float>{1, 0, 0, 2}));
}

}  // namespace
}  // namespace lockstep
