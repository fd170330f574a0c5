#pragma once

#include <vector>

#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

/// How much of a data set is padding or carries no loss, judged from a few evenly spaced samples. It decides
/// only how the work is done.
struct RowStatistics {
  static RowStatistics of(const Dataset& data, RowEnd end);

  /// The lengths, [samples, texts], of a batch that is like the data set. Empty if no row has padding.
  std::vector<int32_t> typical_batch(int64_t samples) const;

  std::vector<std::vector<int32_t>> lengths;  ///< Of those samples' texts, the shortest sample first.
  double real_share = 1;                      ///< Of the padded rows' tokens.
  double target_share = 1;                    ///< Of the real tokens.
  int32_t typical_length = 0;                 ///< Of the text that the average token is in.
};

}  // namespace lockstep
