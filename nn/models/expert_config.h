#pragma once

#include "llama_config.h"

// The keys that mixtures of experts have in common.
namespace lockstep {

/// Reads the number of experts under `count_key`, and how many a token takes.
MixtureOfExperts::Options read_experts(const Settings& settings, const Key& count_key, int count, int chosen);

int64_t read_expert_width(const Settings& settings, int64_t fallback);
bool read_normalises(const Settings& settings, bool fallback);

/// transformers' key `router_aux_loss_coef`, or 0 unless that loss is asked for.
double read_balance_coefficient(const Settings& settings);

/// Makes a mixture the MLP of each layer that `has_experts`. It shares out `balance_coefficient` so that the
/// loss has the size of transformers', which is a mean over the layers and is `chosen` at balance. `beside`
/// may add a shared expert.
void use_experts(LlamaConfig& config, MixtureOfExperts::Options options, double balance_coefficient,
                 const std::function<bool(int64_t layer)>& has_experts = {},
                 const LlamaConfig::Maker& beside = {});

}  // namespace lockstep
