#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/cpu/vocabulary/logits.h>
#include <lockstep/tools/generate/sampling.h>

namespace lockstep {
namespace {

struct Candidate {
  float logit;
  int32_t token;
  float weight = 0;
};

constexpr auto kIsLikelier = [](const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

double weight_of_all(std::span<const Candidate> candidates) {
  double sum = 0;
  for (const Candidate& candidate : candidates) sum += candidate.weight;
  return sum;
}

// Few tokens get past the floor, which rises whenever the list is cut back.
std::vector<Candidate> likeliest(std::span<const float> logits, int64_t count) {
  std::vector<Candidate> found;
  float floor = -INFINITY;
  const auto cut_back = [&] {
    std::ranges::nth_element(found, found.begin() + count - 1, kIsLikelier);
    found.resize(count);
    floor = found.back().logit;
  };
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= floor) continue;
    found.push_back({logits[token], token});
    if (std::ssize(found) == 2 * count) cut_back();
  }
  if (std::ssize(found) > count) cut_back();
  return found;
}

/// How many of the likeliest it takes to have `mass`, in linear time. They move to the front, with the least
/// likely of them last.
size_t count_to_reach(double mass, std::span<Candidate> candidates) {
  std::span<Candidate> open = candidates;
  while (open.size() > 1) {
    const size_t half = open.size() / 2;
    std::ranges::nth_element(open, open.begin() + std::ssize(open) / 2, kIsLikelier);
    const double front = weight_of_all(open.first(half));
    open = front >= mass ? open.first(half) : open.subspan(half);
    mass -= front >= mass ? 0 : front;
  }
  return open.data() - candidates.data() + 1;
}

int32_t draw_in_order(std::span<const float> weights, float least, double uniform) {
  const auto kept = [&](float weight) { return weight >= least ? weight : 0; };
  double rest = uniform * std::transform_reduce(weights.begin(), weights.end(), 0.0, std::plus(), kept);
  int32_t last = 0;
  for (int32_t token = 0; token < std::ssize(weights) && rest >= 0; ++token) {
    rest -= kept(weights[token]);
    if (kept(weights[token]) > 0) last = token;
  }
  return last;
}

}  // namespace

int32_t Sampling::choose(std::span<const float> logits, double uniform) const {
  const auto best = static_cast<int32_t>(cpu::place_of_largest(logits));
  if (std::isinf(logits[best]))
    fail(Category::data, "the settings in generation_config.json rule out every token\nRemove one of them.");
  if (temperature == 0) return best;

  using Limits = std::numeric_limits<float>;
  const auto divisor = static_cast<float>(std::clamp<double>(temperature, Limits::min(), Limits::max()));
  std::vector<Candidate> candidates;
  double total = 0;
  if (top_k > 0 && top_k < std::ssize(logits)) {
    candidates = likeliest(logits, top_k);
    for (Candidate& candidate : candidates)
      candidate.weight = std::exp((candidate.logit - logits[best]) / divisor);
    total = weight_of_all(candidates);
  } else {
    thread_local std::vector<float> weights;
    weights.resize(logits.size());
    total = cpu::softmax_weights(logits, logits[best], divisor, weights);
    if (top_p >= 1) return draw_in_order(weights, static_cast<float>(min_p), uniform);
    // All tokens below this weigh less together than top_p leaves out.
    const auto least =
        static_cast<float>(std::min((1 - top_p) * total / static_cast<double>(logits.size()), 1.0));
    for (int32_t token = 0; const float weight : weights) {
      if (weight >= least) candidates.push_back({logits[token], token, weight});
      ++token;
    }
  }
  if (top_p < 1) candidates.resize(count_to_reach(top_p * total, candidates));
  std::erase_if(candidates, [&](const Candidate& one) { return one.weight < min_p || one.weight == 0; });
  const double mass = std::nextafter(uniform * weight_of_all(candidates), INFINITY);
  return candidates.empty() ? best : candidates[count_to_reach(mass, candidates) - 1].token;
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
