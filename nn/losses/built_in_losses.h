#pragma once

#include <lockstep/nn/losses/loss.h>

namespace lockstep {

void register_built_in_losses();

bool is_built_in_cross_entropy(const LossBuilder& build);
bool is_built_in_binary_cross_entropy(const LossBuilder& build);
bool is_built_in_kl(const LossBuilder& build);

/// Whether these make the loss that LmHead has fused.
bool is_plain_cross_entropy(const LossBuilder& build, const Settings& settings);

}  // namespace lockstep
