#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <lockstep/core/error.h>
#include <lockstep/train/generate/sampling.h>

namespace lockstep {

int32_t Sampling::choose(std::span<const float> logits, double uniform) const {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    fail(Category::numerical,
         "the model's logits are not finite\nIts weights are damaged, or overflow in this precision.");
  }
  const auto best = std::ranges::max_element(logits);
  if (temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto is_likelier = [&](int32_t a, int32_t b) {
    return std::pair(logits[a], b) > std::pair(logits[b], a);
  };
  if (top_k > 0 && top_k < std::ssize(tokens)) {
    std::ranges::partial_sort(tokens, tokens.begin() + top_k, is_likelier);
    tokens.resize(top_k);
  } else if (top_p < 1) {
    std::ranges::sort(tokens, is_likelier);
  }

  std::vector<double> sums(tokens.size());
  double sum = 0;
  for (size_t i = 0; i < tokens.size(); ++i)
    sums[i] = sum += std::exp((double{logits[tokens[i]]} - *best) / temperature);
  const auto last = std::ranges::lower_bound(sums, top_p * sum);
  return tokens[std::upper_bound(sums.begin(), last, uniform * *last) - sums.begin()];
}

}  // namespace lockstep
