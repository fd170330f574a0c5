#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "common_keys.h"
#include "families.h"

namespace lockstep {
namespace {

/// transformers' ResNetConfig, with its defaults.
struct ResNetConfig {
  explicit ResNetConfig(const Settings& settings)
      : task(read_task(settings, {Task::classification, Task::multi_label, Task::regression})),
        labels(read_label_count(settings, task)),
        channels(settings.get<int64_t>(about("num_channels", "Of the images"), 3, kWidth)),
        stem_width(settings.get<int64_t>(about("embedding_size", "The channels after the stem"), 64, kWidth)),
        widths(read_widths(settings, about("hidden_sizes", "The channels of each stage"),
                           {256, 512, 1024, 2048})),
        depths(settings.get<std::vector<int64_t>>(about("depths", "The blocks of each stage"), {3, 4, 6, 3},
                                                  kLayerCount)),
        is_bottleneck(settings.choice<bool>(about("layer_type", "The kind of block"),
                                            {{"bottleneck", true}, {"basic", false}}, true)),
        activation(read_activation(settings, "hidden_act", ActivationKind::relu)),
        halves_in_first_stage(settings.get<bool>(
            about("downsample_in_first_stage", "Whether the first stage halves the image too"), false)),
        halves_in_bottleneck(settings.get<bool>(
            about("downsample_in_bottleneck",
                  "Whether a bottleneck's stride is in its first convolution, and not its second"),
            false)) {
    settings.accept({"out_features", "out_indices", "stage_names",
                     about("input_shape", "One sample's shape. `plan --no-data` needs it", "the data's")});
    settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
    if (widths.empty() || depths.size() != widths.size())
      settings.refuse("depths", "must have a number for each of hidden_sizes, and at least one");
    if (static_cast<double>(std::reduce(depths.begin(), depths.end())) > kLayerCount.high)
      settings.refuse("depths", "must add up to at most 4096");
    if (is_bottleneck && std::ranges::min(widths) < 4)
      settings.refuse("hidden_sizes", "a bottleneck has a quarter of that width, so each must be at least 4");
  }

  Task task;
  int64_t labels, channels, stem_width;
  std::vector<int64_t> widths, depths;
  bool is_bottleneck;
  ActivationKind activation;
  bool halves_in_first_stage, halves_in_bottleneck;
};

class ConvAndNorm final : public Module {
 public:
  ConvAndNorm(const Scope& scope, int64_t inputs, int64_t outputs, int kernel, int stride)
      : Module(scope),
        convolve_(scope / "convolution", inputs, outputs, kernel,
                  {.stride = stride,
                   .padding = kernel / 2,
                   .bias = false,
                   .init = Init::normal(std::sqrt(2 / static_cast<double>(outputs * kernel * kernel)))}),
        normalise_(scope / "normalization", outputs) {}

 private:
  Tensor forward(Tensor x) const override { return normalise_(convolve_(x)); }

  Conv2d convolve_;
  BatchNorm normalise_;
};

class ResNetBlock final : public Module {
 public:
  ResNetBlock(const Scope& scope, const ResNetConfig& c, int64_t inputs, int64_t outputs, int stride)
      : Module(scope), activation_(c.activation) {
    if (inputs != outputs || stride != 1) shortcut_.emplace(scope / "shortcut", inputs, outputs, 1, stride);
    const Scope layer = scope / "layer";
    if (c.is_bottleneck) {
      layers_.emplace_back(layer / 0, inputs, outputs / 4, 1, c.halves_in_bottleneck ? stride : 1);
      layers_.emplace_back(layer / 1, outputs / 4, outputs / 4, 3, c.halves_in_bottleneck ? 1 : stride);
      layers_.emplace_back(layer / 2, outputs / 4, outputs, 1, 1);
    } else {
      layers_.emplace_back(layer / 0, inputs, outputs, 3, stride);
      layers_.emplace_back(layer / 1, outputs, outputs, 3, 1);
    }
  }

 private:
  Tensor forward(Tensor x) const override {
    Tensor y = layers_[0](x);
    for (size_t i = 1; i < layers_.size(); ++i)
      y = layers_[i](relu(y));  // whatever hidden_act is, as in transformers
    return activate(y + (shortcut_ ? (*shortcut_)(x) : x), activation_);
  }

  ActivationKind activation_;
  std::optional<ConvAndNorm> shortcut_;
  std::vector<ConvAndNorm> layers_;
};

Stack resnet_blocks(const Scope& stages, const ResNetConfig& c) {
  Stack blocks(stages);
  int64_t inputs = c.stem_width;
  for (int64_t stage = 0; stage < std::ssize(c.widths); ++stage) {
    for (int64_t i = 0; i < c.depths[stage]; ++i) {
      const bool halves = i == 0 && (stage > 0 || c.halves_in_first_stage);
      blocks.add(ResNetBlock(stages / stage / "layers" / i, c, inputs, c.widths[stage], halves ? 2 : 1));
      inputs = c.widths[stage];
    }
  }
  return blocks;
}

class ResNet final : public Model {
 public:
  ResNet(const Settings& settings, const Scope& root) : ResNet(root, ResNetConfig(settings)) {}

  Tensor predict(const Batch& batch) const override {
    const Tensor stem = activate(stem_(batch.inputs), activation_);
    const Tensor maps = blocks_(max_pool2d(stem, {.window = 3, .stride = 2, .padding = 1}));
    return classifier_(reshape(mean(maps, {1, 2}), {maps.size(0), -1}));
  }

 private:
  ResNet(const Scope& root, const ResNetConfig& c)
      : Model({.task = c.task,
               .inputs = Inputs::images,
               .outputs = c.labels,
               .channels = c.channels,
               .folders = {.architecture = "ResNetForImageClassification",
                           .base_prefix = "resnet.",
                           .heads = {"classifier."},
                           .classes = {"ResNetForImageClassification", "ResNetModel", "ResNetBackbone"}}}),
        activation_(c.activation),
        stem_(root / "resnet.embedder.embedder", c.channels, c.stem_width, 7, 2),
        blocks_(resnet_blocks(root / "resnet.encoder.stages", c)),
        classifier_(root / "classifier.1", c.widths.back(), c.labels) {}

  ActivationKind activation_;
  ConvAndNorm stem_;
  Stack blocks_;
  Linear classifier_;
};

}  // namespace

void register_resnet() {
  register_model<ResNet>("resnet");
}

}  // namespace lockstep
