#pragma once

#include <lockstep/nn/module.h>

namespace lockstep {

/// dpo, ipo, simpo and orpo, as TRL defines them.
void register_preference_losses();

/// For preferences: FP32 [samples, 2], the sums over the chosen and the rejected tokens of something that is
/// shaped like the targets. All ranks of a context group get them.
Tensor sum_by_answer(const Scope& scope, Tensor by_token);

}  // namespace lockstep
