#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/datasets/row_statistics.h>

namespace lockstep {
namespace {

// Evenly spaced in each source, and as many of each as a run takes from it.
std::vector<int64_t> samples_to_look_at(const Dataset& data) {
  constexpr int64_t kMostLooks = 256;
  const std::vector<MixedSource>& sources = data.sources();
  const auto looks =
      static_cast<double>(sources.size() > 1 ? kMostLooks : std::min(data.samples(), kMostLooks));
  double all_shares = 0;
  for (const MixedSource& source : sources) all_shares += static_cast<double>(source.share);
  std::vector<int64_t> samples;
  double shares = 0;
  for (const MixedSource& source : sources) {
    shares += static_cast<double>(source.share);
    const int64_t count = std::llround(looks * shares / all_shares) - std::ssize(samples);
    for (int64_t look = 0; look < count; ++look)
      samples.push_back(source.first + look * source.samples / count);
  }
  return samples;
}

}  // namespace

RowStatistics RowStatistics::of(const Dataset& data, RowEnd end) {
  if (data.is_dense()) return {};
  const SampleFormat format = data.format();
  std::vector<int32_t> inputs(format.input_words());
  std::vector<int32_t> targets(format.target_words());
  RowStatistics statistics;
  double scored = 0;
  for (const int64_t sample : samples_to_look_at(data)) {
    activity::beat();
    std::vector<int32_t> lengths(format.texts());
    try {
      data.measure(sample, end, lengths);
      data.read(sample, inputs, targets);
    } catch (const Error&) {
      continue;  // it is reported if the run reaches it
    }
    statistics.lengths.push_back(std::move(lengths));
    scored += static_cast<double>(std::ranges::count_if(targets, [](int32_t target) { return target >= 0; }));
  }
  if (statistics.lengths.empty()) return {};

  double tokens = 0;
  double squares = 0;
  for (const std::vector<int32_t>& lengths : statistics.lengths) {
    for (const double length : lengths) {
      tokens += length;
      squares += length * length;
    }
  }
  std::ranges::stable_sort(statistics.lengths, {},
                           [](const auto& lengths) { return std::reduce(lengths.begin(), lengths.end()); });
  statistics.real_share =
      tokens / static_cast<double>(std::ssize(statistics.lengths) * format.inputs.elements());
  if (format.has_token_targets()) statistics.target_share = scored / tokens;
  statistics.typical_length = static_cast<int32_t>(squares / tokens);
  return statistics;
}

std::vector<int32_t> RowStatistics::typical_batch(int64_t samples) const {
  std::vector<int32_t> batch;
  for (int64_t i = 0; real_share < 1 && i < samples; ++i) {
    const std::vector<int32_t>& quantile = lengths[(2 * i + 1) * std::ssize(lengths) / (2 * samples)];
    batch.insert(batch.end(), quantile.begin(), quantile.end());
  }
  return batch;
}

}  // namespace lockstep
