#pragma once

#include <span>

// The passes over a whole vocabulary that choosing a token needs, in vectors and on the calling thread.
namespace lockstep::cpu {

bool are_finite(std::span<const float> logits);

/// The place of the first of the largest. None may be a NaN.
size_t place_of_largest(std::span<const float> logits);

/// Writes e^((logit - largest) / temperature) for each, and returns the sum.
double softmax_weights(std::span<const float> logits, float largest, float temperature,
                       std::span<float> weights);

}  // namespace lockstep::cpu
