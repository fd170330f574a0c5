#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/ranges.h>

#include <lockstep/core/base/error.h>
#include <lockstep/experiment/gguf/gguf_architecture.h>
#include <lockstep/nn/models/gpt2_config.h>
#include <lockstep/nn/models/llama_config.h>

namespace lockstep {
namespace {

/// What one of llama.cpp's architectures can do.
struct LlamaCppTraits {
  const char* name;
  bool interleaves_heads = false;
  bool takes_any_head_size = false;  ///< Or else only hidden_size / num_attention_heads.
  bool takes_tied_head = true;
  bool takes_qkv_bias = false;
  bool takes_other_biases = false;
  bool takes_rope_factors = false;  ///< Any frequencies.
  bool takes_longrope = false;
  bool takes_yarn = true;
  bool takes_windows = false;
  bool takes_window_theta = false;
  int layers_between_unrotated = 0;
  ActivationKind activation = ActivationKind::silu;
};

constexpr LlamaCppTraits kCppLlama{.name = "llama",
                                   .interleaves_heads = true,
                                   .takes_any_head_size = true,
                                   .takes_qkv_bias = true,
                                   .takes_other_biases = true,
                                   .takes_rope_factors = true,
                                   .takes_longrope = true};
constexpr LlamaCppTraits kCppQwen2{.name = "qwen2", .takes_qkv_bias = true};
constexpr LlamaCppTraits kCppQwen3{.name = "qwen3", .takes_any_head_size = true};
constexpr LlamaCppTraits kCppSmollm3{
    .name = "smollm3", .interleaves_heads = true, .takes_any_head_size = true, .layers_between_unrotated = 4};
constexpr LlamaCppTraits kCppOlmo2{.name = "olmo2", .takes_tied_head = false, .takes_windows = true};
constexpr LlamaCppTraits kCppPhi3{.name = "phi3", .takes_longrope = true};
constexpr LlamaCppTraits kCppGemma3{.name = "gemma3",
                                    .takes_any_head_size = true,
                                    .takes_yarn = false,
                                    .takes_windows = true,
                                    .takes_window_theta = true,
                                    .activation = ActivationKind::gelu_tanh};

struct GgufFamily {
  std::string_view model_type;
  LlamaConfig (*read)(const Settings&);
  const LlamaCppTraits* traits;
};

constexpr std::array kGgufFamilies{GgufFamily{"llama", LlamaConfig::llama, &kCppLlama},
                                   GgufFamily{"mistral", LlamaConfig::mistral, &kCppLlama},
                                   GgufFamily{"qwen2", LlamaConfig::qwen2, &kCppQwen2},
                                   GgufFamily{"qwen3", LlamaConfig::qwen3, &kCppQwen3},
                                   GgufFamily{"smollm3", LlamaConfig::smollm3, &kCppSmollm3},
                                   GgufFamily{"olmo2", LlamaConfig::olmo2, &kCppOlmo2},
                                   GgufFamily{"olmo3", LlamaConfig::olmo3, &kCppOlmo2},
                                   GgufFamily{"phi3", LlamaConfig::phi3, &kCppPhi3},
                                   GgufFamily{"gemma3_text", LlamaConfig::gemma3_text, &kCppGemma3},
                                   GgufFamily{"gemma3", LlamaConfig::gemma3, &kCppGemma3}};

GgufArchitecture begin_architecture(const char* name, int64_t layers, int64_t width, int64_t inner_width,
                                    int64_t heads) {
  GgufArchitecture result{.name = name};
  result.keys.add_text("general.architecture", name);
  result.add_count("block_count", layers);
  result.add_count("embedding_length", width);
  result.add_count("feed_forward_length", inner_width);
  result.add_count("attention.head_count", heads);
  return result;
}

class LlamaTranslation {
 public:
  LlamaTranslation(LlamaConfig config, const LlamaCppTraits& target)
      : config_(std::move(config)),
        target_(target),
        layers_(std::ssize(config_.attention)),
        result_(begin_architecture(target.name, layers_, config_.width, config_.inner_width,
                                   config_.layout.heads)) {}

  GgufArchitecture result() && {
    check_layers();
    result_.add_count("vocab_size", config_.vocabulary);
    result_.add_count("attention.head_count_kv", config_.layout.kv_heads);
    result_.add_count("attention.key_length", config_.layout.head_dim);
    result_.add_count("attention.value_length", config_.layout.head_dim);
    result_.add_real("attention.layer_norm_rms_epsilon", config_.norm_epsilon);
    if (config_.soft_cap > 0) result_.add_real("final_logit_softcapping", config_.soft_cap);
    add_context();
    add_rope();
    if (target_.interleaves_heads) result_.interleaved_head = config_.layout.head_dim;
    result_.copies_embedding_to_head = config_.tied && !target_.takes_tied_head;
    result_.gain_offset = static_cast<float>(config_.gain_offset);
    result_.query_gain = query_gain();
    result_.has_norm_after_attention = config_.norms != LlamaConfig::Norms::before;
    if (config_.folders.is_multimodal)
      result_.warnings.emplace_back("the file has only the text model, and so reads no images");
    return std::move(result_);
  }

 private:
  void require(bool holds, std::string_view lack) const {
    if (!holds) refuse_gguf(fmt::format("llama.cpp's {} {}", target_.name, lack));
  }

  void check_layers() const {
    require(target_.takes_any_head_size || config_.query_width() == config_.width,
            "needs a head_dim of hidden_size / num_attention_heads");
    require(
        (target_.takes_qkv_bias || !config_.qkv_bias) && (target_.takes_other_biases || !config_.output_bias),
        "has no attention_bias");
    require(target_.takes_other_biases || !config_.mlp_bias, "has no mlp_bias");
    require(config_.activation == target_.activation, "has only the family's usual activation function");
    const int period = target_.layers_between_unrotated;
    for (int64_t i = 0; period > 0 && i < layers_; ++i) {
      require(config_.attention[i].rope_frequencies.empty() == ((i + 1) % period == 0),
              fmt::format("leaves rope out of every {}th layer, whatever no_rope_layers says", period));
    }
  }

  // llama.cpp has no key for query_pre_attn_scalar. It knows the largest Gemma's by its number of layers.
  float query_gain() const {
    constexpr int64_t kLayersOfGemma27b = 62;
    const std::optional<double> scale = config_.attention.front().scale;
    if (!scale) return 1;
    const int64_t assumed =
        layers_ == kLayersOfGemma27b ? config_.width / config_.layout.heads : config_.layout.head_dim;
    return static_cast<float>(*scale * std::sqrt(assumed));
  }

  void add_context() {
    const int window = std::ranges::max(config_.attention, {}, &SelfAttention::Options::window).window;
    int64_t context = config_.positions;
    if (window > 0 && target_.takes_windows) {
      add_windows(window);
    } else if (window > 0 && window < context) {
      context = window;
      result_.warnings.push_back(
          fmt::format("llama.cpp's {} has no sliding window, so the file's context is the window's {} tokens",
                      target_.name, window));
    }
    result_.add_count("context_length", context);
  }

  void add_windows(int window) {
    const auto full = std::ranges::find(config_.attention, 0, &SelfAttention::Options::window);
    const int64_t period = full - config_.attention.begin() + 1;
    for (int64_t i = 0; i < layers_; ++i) {
      require((config_.attention[i].window == 0) == ((i + 1) % period == 0),
              "needs layer_types in which every n-th layer has full attention, and no other");
    }
    result_.add_count("attention.sliding_window", window);
    result_.add_count("attention.sliding_window_pattern", period);
    const RopeConfig& rope = config_.window_rope.value();
    require(rope.scaling() == RopeConfig::Scaling::none, "does not scale the rope of layers with a window");
    require(target_.takes_window_theta || rope.theta() == config_.rope->theta(),
            "has one rope_theta for all layers");
    if (target_.takes_window_theta) result_.add_real("rope.freq_base_swa", rope.theta());
  }

  void add_rope() {
    using enum RopeConfig::Scaling;
    const RopeConfig& rope = config_.rope.value();
    SelfAttention::Options full{.layout = config_.layout};
    rope.apply(full);
    result_.add_count("rope.dimension_count", full.rotary_dim);
    result_.add_real("rope.freq_base", rope.theta());

    double scale = full.rope_scale;
    if (rope.scaling() == linear) {
      result_.add_text("rope.scaling.type", "linear");
      result_.add_real("rope.scaling.factor", rope.factor());
    } else if (rope.scaling() == yarn && rope.has_usual_blend() && target_.takes_yarn) {
      result_.add_text("rope.scaling.type", "yarn");
      result_.add_real("rope.scaling.factor", rope.factor());
      result_.add_count("rope.scaling.original_context_length", rope.original_positions());
      scale /= rope.yarn_magnitude(1);  // llama.cpp applies that itself
    } else if (rope.scaling() == longrope && target_.takes_longrope) {
      result_.add_text("rope.scaling.type", "longrope");
      result_.add_count("rope.scaling.original_context_length", rope.original_positions());
      add_factors("rope_factors_short.weight", full.rope_frequencies);
      add_factors("rope_factors_long.weight", full.long_rope_frequencies);
      result_.warnings.push_back(
          fmt::format("llama.cpp chooses LongRoPE's factors by the size of its context, and not of the text\n"
                      "For texts of up to {0} tokens, start it with --ctx-size {0}.",
                      rope.original_positions()));
    } else if (rope.scaling() != none) {
      require(target_.takes_rope_factors, "cannot scale rope as this model's rope_scaling does");
      add_factors("rope_freqs.weight", full.rope_frequencies);
    }
    if (scale != 1) result_.add_real("rope.scaling.attn_factor", scale);
  }

  void add_factors(const char* tensor, const std::vector<float>& frequencies) {
    const auto pairs = static_cast<double>(frequencies.size());
    for (double pair = 0; const float frequency : frequencies) {
      const double unscaled = std::pow(config_.rope->theta(), -pair++ / pairs);
      result_.rope_factors[tensor].push_back(static_cast<float>(unscaled / frequency));
    }
  }

  LlamaConfig config_;
  const LlamaCppTraits& target_;
  int64_t layers_;
  GgufArchitecture result_;
};

GgufArchitecture gpt2_architecture(const Gpt2Config& config) {
  if (config.activation != ActivationKind::gelu_tanh)
    refuse_gguf("llama.cpp's gpt2 has only the activation_function gelu_new");
  if (!config.scales_by_head_dim || config.scales_by_layer)
    refuse_gguf("llama.cpp's gpt2 always has scale_attn_weights, and never scale_attn_by_inverse_layer_idx");
  GgufArchitecture result =
      begin_architecture("gpt2", config.layers, config.width, config.inner_width, config.heads);
  result.add_count("context_length", config.positions);
  result.add_real("attention.layer_norm_epsilon", config.norm_epsilon);
  return result;
}

}  // namespace

void refuse_gguf(std::string_view reason) {
  fail(Category::config, "this model cannot be a GGUF file: {}\nExport it to a folder instead.", reason);
}

GgufArchitecture GgufArchitecture::of(const Settings& model) {
  const auto type = model.require<std::string>("model_type");
  if (type == "gpt2") return gpt2_architecture(Gpt2Config(model));
  std::vector<std::string_view> known;
  for (const GgufFamily& family : kGgufFamilies) {
    if (family.model_type == type) return LlamaTranslation(family.read(model), *family.traits).result();
    known.push_back(family.model_type);
  }
  refuse_gguf(fmt::format("its family is {}, and not {} or gpt2", type, fmt::join(known, ", ")));
}

}  // namespace lockstep
