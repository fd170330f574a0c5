#include "common_keys.h"

#include <fmt/format.h>

namespace lockstep {

Key also_named(std::string name, Key key) {
  key.names.insert(key.names.begin(), std::move(name));
  return key;
}

ActivationKind read_activation(const Settings& settings, const Key& key, ActivationKind fallback) {
  using enum ActivationKind;
  return settings.choice<ActivationKind>(
      about(key, "The activation function. `gelu` is exact, and the other GELUs use tanh"),
      {{"gelu_new", gelu_tanh},
       {"gelu_pytorch_tanh", gelu_tanh},
       {"gelu_fast", gelu_tanh},
       {"gelu", gelu_erf},
       {"relu", relu},
       {"silu", silu},
       {"swish", silu},
       {"leaky_relu", leaky_relu},
       {"sigmoid", sigmoid},
       {"tanh", tanh},
       {"mish", mish}},
      fallback);
}

std::vector<int64_t> read_widths(const Settings& settings, const Key& key,
                                 const std::vector<int64_t>& fallback) {
  std::vector<int64_t> widths = settings.get<std::vector<int64_t>>(key, fallback, kWidth);
  if (static_cast<double>(widths.size()) > kLayerCount.high)
    settings.refuse(key, fmt::format("must list at most {} widths", kLayerCount.high));
  return widths;
}

void check_heads(const Settings& settings, const Key& heads_key, int heads, std::string_view width_key,
                 int64_t width) {
  if (width % heads != 0)
    settings.refuse(heads_key, fmt::format("must divide the width, {} = {}", width_key, width));
  if (width / heads > SelfAttention::kLargestHead) {
    settings.refuse(heads_key, fmt::format("that gives heads of {} elements, and the limit is {}",
                                           width / heads, SelfAttention::kLargestHead));
  }
}

}  // namespace lockstep
