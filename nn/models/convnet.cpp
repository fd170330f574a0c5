#include <algorithm>

#include <fmt/format.h>

#include "common_keys.h"
#include "dense_layers.h"
#include "families.h"

namespace lockstep {
namespace {

struct ConvNetConfig {
  enum class Norm { batch, group, none };

  ConvNetConfig(const Settings& settings, const Scope& root)
      : task(read_task(settings, {Task::classification, Task::multi_label, Task::regression})),
        labels(read_label_count(settings, task)),
        channels(read_widths(
            settings,
            about("channels", "Of each stage: a 3 x 3 convolution, a norm, the activation and a pooling"),
            {32, 64})),
        norm(settings.choice<Norm>(about("norm", "What follows each convolution"),
                                   {{"batch", Norm::batch}, {"group", Norm::group}, {"none", Norm::none}},
                                   Norm::batch)),
        groups(static_cast<int>(settings.get<int64_t>(about("num_groups", "Of group norm"), 8, kWidth))),
        dense(settings),
        image(read_input_shape(settings, root, Inputs::images)) {
    if (channels.empty() || channels.size() > 30 || std::min(image[0], image[1]) >> channels.size() == 0) {
      settings.refuse("channels",
                      fmt::format("must list at least one stage, and no more than can halve an image "
                                  "of {} x {}",
                                  image[0], image[1]));
    }
    if (norm == Norm::group &&
        std::ranges::any_of(channels, [&](int64_t each) { return each % groups != 0; }))
      settings.refuse("num_groups", "must divide the channels of every stage");
  }

  int64_t features() const {
    return channels.back() * (image[0] >> channels.size()) * (image[1] >> channels.size());
  }

  Task task;
  int64_t labels;
  std::vector<int64_t> channels;
  Norm norm;
  int groups;
  DenseConfig dense;
  Shape image;
};

Stack convnet_stages(const Scope& root, const ConvNetConfig& c) {
  using Norm = ConvNetConfig::Norm;
  Stack stages(root / "convolutions");
  for (int64_t i = 0; i < std::ssize(c.channels); ++i) {
    const Conv2d convolve(root / "convolutions" / i, i == 0 ? c.image[2] : c.channels[i - 1], c.channels[i],
                          3, {.padding = 1, .bias = c.norm == Norm::none});
    std::function<Tensor(Tensor)> normalise = std::identity();
    if (c.norm == Norm::batch) normalise = BatchNorm(root / "norms" / i, c.channels[i]);
    if (c.norm == Norm::group) normalise = GroupNorm(root / "norms" / i, c.groups, c.channels[i]);
    stages.add([=, kind = c.dense.activation](Tensor x) {
      return max_pool2d(activate(normalise(convolve(x)), kind));
    });
  }
  return stages;
}

class ConvNet final : public Model {
 public:
  ConvNet(const Settings& settings, const Scope& root) : ConvNet(root, ConvNetConfig(settings, root)) {}

  Tensor predict(const Batch& batch) const override {
    const Tensor maps = permute(stages_(batch.inputs), {0, 3, 1, 2});  // flattened in PyTorch's order
    return layers_(dropout_(reshape(maps, {maps.size(0), -1})));
  }

 private:
  ConvNet(const Scope& root, const ConvNetConfig& c)
      : Model({.task = c.task,
               .inputs = Inputs::images,
               .outputs = c.labels,
               .folders = {.architecture = "ConvNet", .heads = {c.dense.head()}}}),
        stages_(convnet_stages(root, c)),
        dropout_(root / "dropout", c.dense.dropout),
        layers_(dense_layers(root, c.dense, c.features(), c.labels)) {}

  Stack stages_;
  DropoutLayer dropout_;
  Stack layers_;
};

}  // namespace

void register_convnet() {
  register_model<ConvNet>("convnet");
}

}  // namespace lockstep
