#pragma once

#include <functional>

#include <lockstep/experiment/experiment.h>
#include <lockstep/experiment/layout.h>

namespace lockstep {

/// 1, unless a step would then have too many passes, or must be one pass.
int64_t least_micro_batch(const Experiment& experiment, const Layout& layout);

/// The layout with a micro-batch size: its own if it has one. Otherwise it is the largest that `fits`, up to
/// one that keeps the device's products near their best rate and a pipeline full, or up to `recorded` if an
/// earlier job of the run settled on that. If none fits, it is the least.
Layout with_micro_batch(Layout layout, const Experiment& experiment, DeviceKind device,
                        const std::function<bool(const Layout&)>& fits, std::optional<int64_t> recorded = {});

}  // namespace lockstep
