#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>

#include <lockstep/core/graph/tensor.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// What the words are that a model's layers sum over a batch, besides its loss.
struct SideTerms {
  /// How many tokens chose each expert of one layer.
  struct ExpertLoad {
    Range words;
    /// The statistic, by its index among the parameters, that the update gives the value `revise(it, load)`.
    std::optional<size_t> statistic;
    std::function<Tensor(Tensor, Tensor)> revise;
  };

  /// Adds the words that have a name to `sums`.
  void add_named(std::span<const float> words, std::map<std::string, double>& sums) const;

  /// The metrics of a step's loads, if there are any.
  std::map<std::string, double> describe_loads(std::span<const float> words) const;

  std::vector<std::string> names;  ///< Of each word. Those of a load have none.
  std::vector<ExpertLoad> loads;
  Range by_source;  ///< Of a mixture: the sum of each source's losses, and then each one's targets.
};

}  // namespace lockstep
