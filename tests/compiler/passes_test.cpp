#include <algorithm>
#include <map>

#include "support/tiny_experiment.h"

// Holds the step of a GPU to the passes over activations and logits that it needs. Each one more costs memory
// bandwidth, which no test without a GPU can time.
namespace lockstep {
namespace {

class PassesTest : public TinyExperiment {
 protected:
  static constexpr int kLayers = 3;
  static constexpr int64_t kTokens = int64_t{12} * 16;
  static constexpr int64_t kWidth = 32;

  using Counts = std::map<std::string, int>;

  /// The step's kernels that read or write a tensor with a row for each token, by op.
  Counts passes(std::vector<std::string> overrides, int ranks = 1) {
    overrides.insert(overrides.end(), {"precision=bf16", "train.micro_batch_size=12"});
    const auto built = compile(overrides, 0, ranks, {DeviceKind::cuda});
    const auto is_activation = [](const TensorSpec& spec) {
      return spec.rows() == kTokens && spec.columns() >= kWidth;
    };
    Counts counts;
    for (const Call& call : built->step()->calls) {
      for (const Instruction& i : built->program().sections[call.section].instructions) {
        if (std::ranges::any_of(i.signature.inputs, is_activation) ||
            std::ranges::any_of(i.signature.outputs, is_activation))
          ++counts[std::string(i.op->name())];
      }
    }
    return counts;
  }
};

TEST_F(PassesTest, Gpt2) {
  const Counts wanted{{"embedding", 4},
                      {"layer_norm", 2 * (2 * kLayers + 1)},
                      {"matmul", 3 * (4 * kLayers + 1)},
                      {"attention", 2 * kLayers},
                      {"gelu", 2 * kLayers},
                      {"column_sum", kLayers},  // of the one dy that attention makes
                      {"cross_entropy", 1}};
  EXPECT_EQ(passes({kGpt2, "model.embd_pdrop=0", "model.attn_pdrop=0", "model.resid_pdrop=0"}), wanted);
}

TEST_F(PassesTest, Qwen2) {
  const Counts wanted{{"embedding", 2},
                      {"add", 1},  // the gradients of the first norm and of the residual beside it
                      {"rms_norm", 2 * (2 * kLayers + 1)},
                      {"matmul", 3 * (4 * kLayers + 1)},
                      {"rope", 2 * kLayers},
                      {"attention", 2 * kLayers},
                      {"swiglu", 2 * kLayers},
                      {"column_sum", kLayers},
                      {"cross_entropy", 1}};
  EXPECT_EQ(passes({kLlama, "model.model_type=qwen2", "model.num_key_value_heads=2",
                    "model.tie_word_embeddings=true"}),
            wanted);
}

TEST_F(PassesTest, RanksThatShareTheVocabularyReadTheirLogitsTwice) {
  Counts counts = passes({kLlama, "parallel.tensor=2"}, 2);
  EXPECT_EQ(counts["logit_stats"], 1);
  EXPECT_EQ(counts["cross_entropy"], 1);
}

}  // namespace
}  // namespace lockstep
