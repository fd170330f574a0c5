#include "dense_layers.h"

#include "common_keys.h"

namespace lockstep {

DenseConfig::DenseConfig(const Settings& settings)
    : hidden_sizes(
          read_widths(settings, about("hidden_sizes", "The widths of the hidden linear layers"), {})),
      activation(read_activation(settings, {"hidden_act", "activation"}, ActivationKind::relu)),
      dropout(settings.get<double>(about("dropout", "Dropout before each linear layer but an MLP's first"), 0,
                                   kProbability)) {}

Stack dense_layers(const Scope& root, const DenseConfig& config, int64_t inputs, int64_t outputs) {
  std::vector<int64_t> sizes = config.hidden_sizes;
  sizes.insert(sizes.begin(), inputs);
  sizes.push_back(outputs);
  const int64_t count = std::ssize(sizes) - 1;
  const Scope layers = root / "layers";

  // What follows layer i.
  const auto after = [&](int64_t i) {
    return [is_last = i + 1 == count, kind = config.activation,
            drop = DropoutLayer(layers / i, config.dropout)](Tensor x) {
      return is_last ? x : drop(activate(x, kind));
    };
  };
  Stack stack(layers);
  for (int64_t i = 0; i + 1 < count; i += 2) {
    const ColumnLinear up(layers / i, sizes[i], sizes[i + 1]);
    const RowLinear down(layers / (i + 1), sizes[i + 1], sizes[i + 2]);
    const auto after_up = after(i);
    const auto after_down = after(i + 1);
    stack.add([=](Tensor x) { return after_down(down(after_up(up(x)))); });
  }
  if (count % 2 == 1) stack.add(Linear(layers / (count - 1), sizes[count - 1], outputs));
  return stack;
}

}  // namespace lockstep
