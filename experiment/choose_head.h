#pragma once

#include <lockstep/experiment/config.h>
#include <lockstep/experiment/open_data.h>

namespace lockstep {

/// Gives the section `model` the `task` and `num_labels` that the labels of the data call for, where the
/// config leaves them open. It comes before `model.from` is laid under that section. For evaluation a head
/// keeps its shape.
void choose_head(const Config& config, DataSplit split);

}  // namespace lockstep
