#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include <gtest/gtest.h>

#include <lockstep/kernels/cpu/vocabulary/logits.h>
#include <lockstep/tools/generate/sampling.h>

namespace lockstep {
namespace {

/// Each token's chance, by sorting them all.
std::vector<double> chances_of(const std::vector<float>& logits, const Sampling& sampling) {
  std::vector<size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t token) { return logits[token]; });
  if (sampling.top_k > 0) order.resize(std::min<size_t>(order.size(), sampling.top_k));
  const auto weight = [&](size_t token) {
    return std::exp((logits[token] - logits[order[0]]) / sampling.temperature);
  };
  const double total = std::transform_reduce(order.begin(), order.end(), 0.0, std::plus(), weight);
  std::vector<double> chances(logits.size());
  for (double seen = 0; const size_t token : order) {
    if (seen < sampling.top_p * total && weight(token) >= sampling.min_p) chances[token] = weight(token);
    seen += weight(token);
  }
  const double kept = std::accumulate(chances.begin(), chances.end(), 0.0);
  for (double& chance : chances) chance /= kept;
  return chances;
}

TEST(Sampling, EvenlySpacedDrawsGiveEachTokenItsShare) {
  constexpr int kDraws = 1000;
  for (unsigned seed = 0; seed < 120; ++seed) {
    std::mt19937 random(seed);
    const auto one_of = [&](auto... values) {
      return std::array{values...}.at(random() % sizeof...(values));
    };
    std::vector<float> logits(one_of(1, 5, 37, 203));
    std::normal_distribution<float> normal(-9, one_of(0.1F, 2.0F, 30.0F));
    const bool has_ties = one_of(false, true);
    for (float& logit : logits) logit = has_ties ? std::round(4 * normal(random)) / 4 : normal(random);
    for (size_t token = 1; token < logits.size(); token += 7) logits[token] = -INFINITY;
    const Sampling sampling{one_of(0.3, 1.0, 5.0), one_of(0, 0, 1, 4, 50), one_of(1.0, 0.913, 0.377),
                            one_of(0.0, 0.0, 0.21)};

    std::vector<int> counts(logits.size());
    for (int draw = 0; draw < kDraws; ++draw)
      ++counts.at(sampling.choose(logits, static_cast<double>(draw) / kDraws));
    const std::vector<double> chances = chances_of(logits, sampling);
    for (size_t token = 0; token < logits.size(); ++token)
      ASSERT_NEAR(counts[token], chances[token] * kDraws, chances[token] > 0 ? 1.01 : 0) << "seed " << seed;
  }
}

TEST(Sampling, FindsTheFirstLargestAndAnyFlawWhereverTheyAre) {
  for (size_t place = 0; place < 37; ++place) {
    std::vector<float> logits(37, -5);
    logits[place] = logits.back() = -2;
    EXPECT_EQ(Sampling().choose(logits, 0.5), place);
    EXPECT_TRUE(cpu::are_finite(logits));
    for (const float flaw : {NAN, INFINITY, -INFINITY}) {
      logits[place] = flaw;
      EXPECT_FALSE(cpu::are_finite(logits));
    }
  }
}

}  // namespace
}  // namespace lockstep
