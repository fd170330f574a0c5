#pragma once

#include <lockstep/optim/method.h>

// The built-in optimizers. Each reads its own keys.
namespace lockstep {

AdamWOptions read_adam(const Settings& settings);

/// torch.optim.SGD.
UpdateRule sgd_rule(const Settings& settings);

/// Chen et al., "Symbolic Discovery of Optimization Algorithms" (2023).
UpdateRule lion_rule(const Settings& settings);

/// You et al., "Large Batch Optimization for Deep Learning" (2020), with no limit on the trust ratio.
UpdateRule lamb_rule(const Settings& settings);

/// Jordan et al., "Muon: An optimizer for hidden layers in neural networks" (2024). It iterates in FP32 and
/// not in BF16, whose rounding would make the result depend on the layout.
UpdateRule muon_rule(const Settings& settings);

}  // namespace lockstep
