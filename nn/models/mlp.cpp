#include "dense_layers.h"
#include "families.h"

namespace lockstep {
namespace {

class Mlp final : public Model {
 public:
  Mlp(const Scope& root, const DenseConfig& config, const ModelTraits& traits, int64_t inputs)
      : Model(traits), layers_(dense_layers(root, config, inputs, traits.outputs)) {}

  Tensor predict(const Batch& batch) const override {
    const Tensor y = layers_(reshape(batch.inputs, {batch.inputs.size(0), -1}));
    return traits().task == Task::autoencoder ? reshape(y, batch.inputs.shape()) : y;
  }

 private:
  Stack layers_;
};

std::unique_ptr<Model> build_mlp(const Settings& settings, const Scope& root) {
  const Task task =
      read_task(settings, {Task::classification, Task::multi_label, Task::regression, Task::autoencoder});
  const int64_t labels = read_label_count(settings, task);
  const DenseConfig config(settings);
  const int64_t inputs = element_count(read_input_shape(settings, root, Inputs::values));
  const ModelTraits traits{.task = task,
                           .outputs = task == Task::autoencoder ? inputs : labels,
                           .folders = {.architecture = "Mlp", .heads = {config.head()}}};
  return std::make_unique<Mlp>(root, config, traits, inputs);
}

}  // namespace

void register_mlp() {
  register_model("mlp", build_mlp);
}

}  // namespace lockstep
