#pragma once

#include <lockstep/data/datasets/tokens/sequence_dataset.h>

namespace lockstep {

/// Samples of a chosen and a rejected sequence. The sources name the datasets of the chosen ones. Those of
/// the others have the same names after `rejected_`.
std::unique_ptr<Dataset> open_preferences(std::vector<SequenceSource> sources);

}  // namespace lockstep
