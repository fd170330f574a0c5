#pragma once

#include <lockstep/lockstep.h>

namespace lockstep {

/// The keys of a model that ends in linear layers.
struct DenseConfig {
  explicit DenseConfig(const Settings& settings);

  /// The beginning of the names in the last layer.
  std::string head() const { return "layers." + std::to_string(hidden_sizes.size()) + "."; }

  std::vector<int64_t> hidden_sizes;
  ActivationKind activation;
  double dropout;
};

/// `layers.0` and so on, with the activation and dropout between them. Each two are a tensor-parallel block.
Stack dense_layers(const Scope& root, const DenseConfig& config, int64_t inputs, int64_t outputs);

}  // namespace lockstep
