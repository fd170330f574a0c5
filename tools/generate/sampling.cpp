#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/tools/generate/sampling.h>

namespace lockstep {

int32_t Sampling::choose(std::span<const float> logits, double uniform) const {
  const auto best = std::ranges::max_element(logits);
  if (std::isinf(*best))
    fail(Category::data, "the settings in generation_config.json rule out every token\nRemove one of them.");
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

  const auto weight_of = [&](int32_t token) {
    return std::exp((double{logits[token]} - *best) / temperature);
  };
  std::vector<double> sums(tokens.size());
  std::ranges::transform(tokens, sums.begin(), weight_of);
  const double wanted = top_p * std::accumulate(sums.begin(), sums.end(), 0.0);
  size_t kept = 0;
  for (double seen = 0, sum = 0; kept < sums.size() && seen < wanted; ++kept) {
    const double weight = sums[kept];
    seen += weight;
    sums[kept] = sum += weight >= min_p ? weight : 0;
  }
  sums.resize(kept);
  return tokens[std::upper_bound(sums.begin(), sums.end() - 1, uniform * sums.back()) - sums.begin()];
}

void Penalties::apply(std::span<const int32_t> text, bool is_first, std::span<float> logits) const {
  if (repetition != 1) {
    const auto factor = static_cast<float>(repetition);
    std::vector<bool> is_done(logits.size());
    for (const int32_t token : text) {
      if (!is_done[token])
        logits[token] = logits[token] < 0 ? logits[token] * factor : logits[token] / factor;
      is_done[token] = true;
    }
  }
  const auto never_complete = [&](auto run) {
    const size_t start = run.size() - 1;
    if (start <= text.size() && std::ranges::equal(run.first(start), text.last(start)))
      logits[run.back()] = -INFINITY;
  };
  for (int64_t first = 0; unique_ngram > 0 && unique_ngram <= std::ssize(text) - first; ++first)
    never_complete(text.subspan(first, unique_ngram));
  for (const std::vector<int64_t>& word : bad_words) never_complete(std::span(word));
  for (const int64_t token : never) logits[token] = -INFINITY;
  if (!is_first) return;
  for (const int64_t token : never_first) logits[token] = -INFINITY;
}

}  // namespace lockstep
