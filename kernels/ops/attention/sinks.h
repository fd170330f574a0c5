#pragma once

#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// `causal_attention`, where each head has a further key whose value is zero and whose score is its one of
/// the FP32 `sinks`. It works with any kernel, because that only rescales the result. It has no sharding
/// rule.
Tensor attention_with_sinks(Tensor qkv, Tensor sinks, AttentionOptions options, Tensor counters,
                            Tensor positions, Tensor packed_rows);

}  // namespace lockstep
