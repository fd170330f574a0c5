#include <algorithm>
#include <cmath>
#include <span>

#include <lockstep/train/spikes.h>

namespace lockstep {
namespace {

constexpr size_t kStepsRemembered = 64;
constexpr size_t kStepsToJudgeBy = 20;
constexpr int kSpikesThatAreNormal = 5;  // so many in a row are a new level

// On a scale of logarithms, it is three times as far above the median as the highest value is. So noisy runs
// get wide limits.
float limit_above(std::vector<float> values, float least_factor) {
  std::ranges::sort(values);
  const float median = values[values.size() / 2];
  const float spread = values.back() / median;
  return median > 0 ? values.back() * std::max(least_factor, spread * spread) : HUGE_VALF;
}

}  // namespace

UpdateLimits SpikeDetector::limits_for(int64_t step) const {
  std::span known = recent;
  if (!known.empty() && known.back().step == step - 1) known = known.first(known.size() - 1);
  std::vector<float> losses, norms;
  for (int in_a_row = 0; const Entry& entry : known.last(std::min(known.size(), kStepsRemembered))) {
    in_a_row = entry.is_spike ? in_a_row + 1 : 0;
    if (in_a_row >= kSpikesThatAreNormal) losses = norms = {};
    if (entry.is_spike) continue;
    losses.push_back(entry.loss);
    norms.push_back(entry.gradient_norm);
  }
  if (losses.size() < kStepsToJudgeBy) return {};
  return {limit_above(losses, 1.1F), limit_above(norms, 10)};
}

void SpikeDetector::add(const Entry& entry) {
  if (recent.size() > kStepsRemembered) recent.erase(recent.begin());
  recent.push_back(entry);
}

}  // namespace lockstep
