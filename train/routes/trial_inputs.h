#pragma once

#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// Null unless the op is Attention or AttentionBackward.
const AttentionOptions* attention_options(const Op& op);

/// Contents that are valid for this input of a RouteCall, and the same every time. A large input is these
/// bytes over and over.
std::vector<std::byte> trial_input(const Op& op, const Signature& signature, size_t index);

}  // namespace lockstep
