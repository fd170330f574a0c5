#include <cmath>

#include <fmt/format.h>

#include "common_keys.h"
#include "families.h"

namespace lockstep {
namespace {

/// transformers' Mamba2Config.
struct Mamba2Config {
  explicit Mamba2Config(const Settings& settings) {
    read_task(settings, {Task::causal_lm});
    vocabulary = settings.get<int64_t>(kVocabularyKey, 32768, kTableRows);
    width = settings.get<int64_t>(kWidthKey, 4096, kWidth);
    layers = settings.get<int64_t>(kLayersKey, 64, kLayerCount);
    const auto read = [&](const char* key, const char* meaning, int64_t fallback, int most) {
      return static_cast<int>(
          settings.get<int64_t>(about(key, meaning), fallback, at_least(1).at_most(most)));
    };
    const int64_t inner_width =
        width * read("expand", "The width of all heads, in multiples of `hidden_size`", 2, 64);
    mixer.heads = read("num_heads", "The heads of a block", 128, 4096);
    mixer.value_dim = read("head_dim", "The elements of a head", 64, RecurrentOptions::kLargestHead);
    mixer.key_heads = read("n_groups", "The groups of heads that share B and C", 8, 4096);
    mixer.key_dim = read("state_size", "The elements of B and of C", 128, RecurrentOptions::kLargestHead);
    mixer.convolution =
        read("conv_kernel", "The tokens that the convolution sees", 4, RecurrentOptions::kLongestConvolution);
    mixer.bias = settings.get<bool>(about("use_bias", "Whether the projections have biases"), false);
    mixer.convolution_bias =
        settings.get<bool>(about("use_conv_bias", "Whether the convolution has one"), true);
    mixer.norm_epsilon = settings.get<double>(
        about("layer_norm_epsilon", "Is added to the mean square in each norm"), 1e-5, above(0));
    settings.choice<bool>(about("hidden_act", "The activation function"), {{"silu", true}, {"swish", true}},
                          true);
    has_wide_residual =
        settings.get<bool>(about("residual_in_fp32", "Whether the residual stream is FP32"), true);
    tied = settings.get<bool>(kTiedKey, false);
    deviation = settings.get<double>(kDeviationKey, 0.1, at_least(0));
    mixer.init = Init::normal(deviation);
    if (settings.get<bool>(
            about("rescale_prenorm_residual", "Whether fresh output layers shrink with the depth"), false))
      mixer.output_init_scale = 1 / std::sqrt(layers);
    read_time_steps(settings);
    if (!settings.find<bool>("rms_norm").value_or(true))
      settings.refuse("rms_norm", "all norms are RMS norms");
    // transformers gives these no effect on the result.
    settings.accept({"chunk_size", "time_step_rank", "time_step_scale", "time_step_init_scheme",
                     "intermediate_size", "norm_before_gate"});
    settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
    if (inner_width != int64_t{mixer.heads} * mixer.value_dim)
      settings.refuse("num_heads",
                      fmt::format("times head_dim, it must be hidden_size times expand = {}", inner_width));
    if (mixer.heads % mixer.key_heads != 0)
      settings.refuse("n_groups", fmt::format("must divide num_heads = {}", mixer.heads));
  }

  void read_time_steps(const Settings& settings) {
    mixer.least_fresh_step =
        settings.get<double>(about("time_step_min", "The least time step of a fresh head"), 0.001, above(0));
    mixer.most_fresh_step =
        settings.get<double>(about("time_step_max", "The largest"), 0.1, at_least(mixer.least_fresh_step));
    mixer.fresh_step_floor =
        settings.get<double>(about("time_step_floor", "What a smaller one is raised to"), 1e-4, at_least(0));
    const Key key = about("time_step_limit", "The least and the largest time step of any token", "no limit");
    const auto limits = settings.find<std::vector<double>>(key, at_least(0));
    if (!limits) return;
    if (limits->size() != 2 || limits->front() > limits->back())
      settings.refuse(key, "must be two numbers in rising order");
    constexpr double kAsGoodAsInfinite = 1e38;
    mixer.least_step = limits->front();
    if (limits->back() < kAsGoodAsInfinite) mixer.most_step = limits->back();
  }

  ModelTraits traits() const {
    ModelTraits traits{.task = Task::causal_lm,
                       .inputs = Inputs::tokens,
                       .vocabulary = vocabulary,
                       .folders = {.architecture = "Mamba2ForCausalLM",
                                   .base_prefix = "backbone.",
                                   .copies = {{"backbone.embedding.weight", "backbone.embeddings.weight"}},
                                   .classes = {"Mamba2ForCausalLM", "Mamba2Model"},
                                   .refused_adapters = {"out_proj"},
                                   .null_keys = {"pad_token_id"}}};
    if (tied) traits.folders.copies["lm_head.weight"] = "backbone.embeddings.weight";
    if (mixer.least_step == 0 && std::isinf(mixer.most_step))
      traits.folders.dropped_keys = {"time_step_limit"};
    return traits;
  }

  int64_t vocabulary, width, layers;
  Mamba2Mixer::Options mixer;
  double deviation;
  bool has_wide_residual, tied;
};

class Mamba2 final : public LanguageModel {
 public:
  Mamba2(const Settings& settings, const Scope& root) : Mamba2(root, Mamba2Config(settings)) {}

  Tensor hidden(const Batch& batch) const override {
    const Tensor x = tokens_(batch.inputs);
    precision_ = x.dtype();
    return norm_(cast(blocks_(has_wide_residual_ ? cast(x, DType::f32) : x), precision_));
  }
  const LmHead& head() const override { return head_; }

 private:
  Mamba2(const Scope& root, const Mamba2Config& c)
      : LanguageModel(c.traits()),
        has_wide_residual_(c.has_wide_residual),
        tokens_(root / "backbone.embeddings", c.vocabulary, c.width, c.deviation),
        blocks_(root / "backbone.layers", c.layers,
                [&](const Scope& block, int64_t /*index*/) {
                  const RmsNorm norm(block / "norm", c.width, c.mixer.norm_epsilon);
                  const Mamba2Mixer mixer(block / "mixer", c.width, c.mixer);
                  return [=, this](Tensor x) { return x + mixer(norm(cast(x, precision_))); };
                }),
        norm_(root / "backbone.norm_f", c.width, c.mixer.norm_epsilon),
        head_(root / "lm_head", tokens_, c.tied) {}

  bool has_wide_residual_;
  mutable DType precision_ = DType::f32;  // the run's, which only a recorded tensor shows
  TokenEmbedding tokens_;
  Stack blocks_;
  RmsNorm norm_;
  LmHead head_;
};

}  // namespace

void register_mamba2() {
  register_model<Mamba2>("mamba2");
}

}  // namespace lockstep
