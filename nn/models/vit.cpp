#include <fmt/format.h>

#include "common_keys.h"
#include "families.h"

namespace lockstep {
namespace {

/// transformers' ViTConfig.
struct VitConfig {
  explicit VitConfig(const Settings& settings)
      : task(read_task(settings, {Task::classification, Task::multi_label, Task::regression})),
        labels(read_label_count(settings, task)),
        channels(settings.get<int64_t>(about("num_channels", "The channels of an image"), 3, kWidth)),
        image(read_sides(settings, about("image_size", "Of an image: one side, or the height and the width"),
                         224)),
        patch(read_sides(settings, about("patch_size", "Of a patch, in the same way"), 16)),
        width(settings.get<int64_t>(kWidthKey, 768, kWidth)),
        inner_width(settings.get<int64_t>(kInnerWidthKey, 3072, kWidth)),
        layers(settings.get<int64_t>(kLayersKey, 12, kLayerCount)),
        heads(static_cast<int>(settings.get<int64_t>(kHeadsKey, 12, kHeadCount))),
        activation(read_activation(settings, "hidden_act", ActivationKind::gelu_erf)),
        hidden_dropout(settings.get<double>(
            about("hidden_dropout_prob", "Dropout after the embeddings and each sublayer"), 0, kProbability)),
        attention_dropout(settings.get<double>(
            about("attention_probs_dropout_prob", "Dropout of the attention weights"), 0, kProbability)),
        norm_epsilon(settings.get<double>(about("layer_norm_eps", "Is added to the variance in each norm"),
                                          1e-12, above(0))),
        init(Init::normal(settings.get<double>(kDeviationKey, 0.02, at_least(0)))),
        qkv_bias(
            settings.get<bool>(about("qkv_bias", "Whether queries, keys and values have biases"), true)) {
    settings.accept({"encoder_stride", "pooler_act", "pooler_output_size"});  // of other heads
    settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
    check_heads(settings, "num_attention_heads", heads, "hidden_size", width);
    if (patches() == 0) settings.refuse("patch_size", "it is larger than image_size");
  }

  static Pair read_sides(const Settings& settings, const Key& key, int64_t fallback) {
    const auto sides = settings.get<std::vector<int64_t>>(key, {fallback}, at_least(1).at_most(1 << 14));
    if (sides.empty() || sides.size() > 2) settings.refuse(key, "must be one number or two");
    if (sides.size() == 1) settings.record<int64_t>(key, sides[0]);
    return {static_cast<int>(sides.front()), static_cast<int>(sides.back())};
  }

  int64_t patches() const { return int64_t{image.height / patch.height} * (image.width / patch.width); }

  ModelTraits traits() const {
    return {.task = task,
            .inputs = Inputs::images,
            .outputs = labels,
            .channels = channels,
            .folders = {.architecture = "ViTForImageClassification",
                        .base_prefix = "vit.",
                        .ignorable = {"embeddings.mask_token"},
                        .heads = {"classifier.", "pooler.", "decoder."},
                        .classes = {"ViTForImageClassification", "ViTModel"},
                        .renamed = {{".layers.", ".encoder.layer."},
                                    {".q_proj.", ".attention.query."},
                                    {".k_proj.", ".attention.key."},
                                    {".v_proj.", ".attention.value."},
                                    {".o_proj.", ".output.dense."},
                                    {".mlp.fc1.", ".intermediate.dense."},
                                    {".mlp.fc2.", ".output.dense."}}}};
  }

  Task task;
  int64_t labels, channels;
  Pair image, patch;
  int64_t width, inner_width, layers;
  int heads;
  ActivationKind activation;
  double hidden_dropout, attention_dropout, norm_epsilon;
  Init init;
  bool qkv_bias;
};

class VitBlock final : public Module {
 public:
  VitBlock(const Scope& scope, const VitConfig& c)
      : Module(scope),
        activation_(c.activation),
        attention_norm_(scope / "layernorm_before", c.width, c.norm_epsilon),
        qkv_(scope / "attention", c.width, {{"q_proj", c.width}, {"k_proj", c.width}, {"v_proj", c.width}},
             {c.init, c.qkv_bias}),
        attend_(scope / "attention", {.layout = {c.heads, c.heads, static_cast<int>(c.width / c.heads)},
                                      .is_causal = false,
                                      .dropout = c.attention_dropout}),
        output_(scope / "attention.o_proj", c.width, c.width, {c.init}),
        mlp_norm_(scope / "layernorm_after", c.width, c.norm_epsilon),
        up_(scope / "mlp.fc1", c.width, c.inner_width, {c.init}),
        down_(scope / "mlp.fc2", c.inner_width, c.width, {c.init}),
        dropout_(scope / "dropout", c.hidden_dropout) {}

 private:
  Tensor forward(Tensor x) const override {
    x = x + dropout_(output_(attend_(qkv_(attention_norm_(x)))));
    return x + dropout_(down_(activate(up_(mlp_norm_(x)), activation_)));
  }

  ActivationKind activation_;
  LayerNorm attention_norm_;
  ColumnLinear qkv_;
  SelfAttention attend_;
  RowLinear output_;
  LayerNorm mlp_norm_;
  ColumnLinear up_;
  RowLinear down_;
  DropoutLayer dropout_;
};

class Vit final : public Model {
 public:
  Vit(const Settings& settings, const Scope& root) : Vit(settings, root, VitConfig(settings)) {}

  Tensor predict(const Batch& batch) const override {
    const Tensor images = batch.inputs;
    if (images.size(1) != image_.height || images.size(2) != image_.width) {
      settings_.refuse("image_size", fmt::format("the images are {} by {}. Set data.resize, or data.crop",
                                                 images.size(1), images.size(2)));
    }
    const Tensor grid = patches_(images);
    const int64_t rows = grid.size(0);
    const int64_t width = grid.size(-1);
    const Tensor tokens =
        concat({broadcast_to(first_token_, {rows, 1, width}), reshape(grid, {rows, -1, width})}, 1);
    const Tensor x = blocks_(dropout_(tokens + positions_));
    return classifier_(norm_(reshape(slice(x, 1, 0, 1), {rows, width})));
  }

 private:
  Vit(Settings settings, const Scope& root, const VitConfig& c)
      : Model(c.traits()),
        settings_(std::move(settings)),
        image_(c.image),
        first_token_(root.parameter("vit.embeddings.cls_token", {1, 1, c.width}, c.init)),
        positions_(
            root.parameter("vit.embeddings.position_embeddings", {1, 1 + c.patches(), c.width}, c.init)),
        patches_(root / "vit.embeddings.patch_embeddings.projection", c.channels, c.width, c.patch,
                 {.stride = c.patch, .init = c.init}),
        dropout_(root / "vit.embeddings.dropout", c.hidden_dropout),
        blocks_(root / "vit.layers", c.layers,
                [&](const Scope& block, int64_t /*index*/) { return VitBlock(block, c); }),
        norm_(root / "vit.layernorm", c.width, c.norm_epsilon),
        classifier_(root / "classifier", c.width, c.labels, {c.init}) {}

  Settings settings_;
  Pair image_;
  Parameter first_token_;
  Parameter positions_;
  Conv2d patches_;
  DropoutLayer dropout_;
  Stack blocks_;
  LayerNorm norm_;
  Linear classifier_;
};

}  // namespace

void register_vit() {
  register_model<Vit>("vit");
}

}  // namespace lockstep
