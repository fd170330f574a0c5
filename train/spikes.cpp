#include <algorithm>
#include <cmath>
#include <span>

#include <lockstep/train/spikes.h>

namespace lockstep {
namespace {

constexpr size_t kStepsRemembered = 64;
constexpr size_t kStepsToJudgeBy = 20;
constexpr int kSpikesThatAreNormal = 5;  // so many in a row are a new level

// On a scale of logarithms, it lies twice the values' range above the highest. So noisy runs get wide limits.
float limit_above(std::span<const float> values, float least_factor) {
  const auto [lowest, highest] = std::ranges::minmax(values);
  return lowest > 0 ? highest * std::max(least_factor, highest / lowest * (highest / lowest)) : HUGE_VALF;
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
