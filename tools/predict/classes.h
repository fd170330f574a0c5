#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

// What one sample's logits say of its classes. A single logit is that of class 1, against 0 for class 0.
namespace lockstep {

/// The first of them, if several are.
inline int32_t likeliest_class(std::span<const float> logits) {
  if (logits.size() == 1) return logits[0] > 0 ? 1 : 0;
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

inline std::vector<double> class_probabilities(std::span<const float> logits) {
  std::vector<double> shares(logits.begin(), logits.end());
  if (shares.size() == 1) shares.insert(shares.begin(), 0);
  const double largest = std::ranges::max(shares);
  for (double& share : shares) share = std::exp(share - largest);
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

}  // namespace lockstep
