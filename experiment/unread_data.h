#pragma once

#include <lockstep/experiment/experiment.h>

namespace lockstep {

/// Refuses files that hold labels, masks, pairs or weights which the experiment would not read, unless its
/// config says to leave them. The first match of a glob speaks for the others.
void refuse_unread_data(const Experiment& experiment, DataSplit split);

}  // namespace lockstep
