#include "expert_config.h"

#include <algorithm>

#include <fmt/format.h>

#include "common_keys.h"

namespace lockstep {

MixtureOfExperts::Options read_experts(const Settings& settings, const Key& count_key, int count,
                                       int chosen) {
  const Key chosen_key = about("num_experts_per_tok", "The experts that each token goes to");
  MixtureOfExperts::Options options{
      .experts = static_cast<int>(
          settings.get<int64_t>(about(count_key, "The experts of a layer"), count, kHeadCount)),
      .chosen = static_cast<int>(settings.get<int64_t>(chosen_key, chosen, kHeadCount))};
  if (options.chosen > options.experts)
    settings.refuse(chosen_key, fmt::format("a layer has only {} experts", options.experts));
  return options;
}

int64_t read_expert_width(const Settings& settings, int64_t fallback) {
  return settings.get<int64_t>(about("moe_intermediate_size", "The width inside each expert"), fallback,
                               kWidth);
}

bool read_normalises(const Settings& settings, bool fallback) {
  return settings.get<bool>(
      about("norm_topk_prob", "Whether the chosen experts' weights are scaled to the sum 1"), fallback);
}

double read_balance_coefficient(const Settings& settings) {
  const double weight = settings.get<double>(
      about("router_aux_loss_coef", "The weight of the loss that balances the experts"), 0.001, at_least(0));
  const Key is_on = about("output_router_logits",
                          "Whether that loss is trained. Setting its weight in the config turns it on too");
  if (settings.is_set_by_user("router_aux_loss_coef") && !settings.is_set_by_user("output_router_logits")) {
    settings.find<bool>(is_on);
    settings.record<bool>(is_on, true);
    return weight;
  }
  return settings.get<bool>(is_on, false) ? weight : 0;
}

void use_experts(LlamaConfig& config, MixtureOfExperts::Options options, double balance_coefficient,
                 const std::function<bool(int64_t layer)>& has_experts, const LlamaConfig::Maker& beside) {
  std::vector<bool> is_sparse(config.attention.size());
  for (int64_t i = 0; i < std::ssize(is_sparse); ++i) is_sparse[i] = !has_experts || has_experts(i);
  const auto layers = static_cast<double>(std::max<int64_t>(std::ranges::count(is_sparse, true), 1));
  options.balance_loss += balance_coefficient * options.chosen / layers;
  options.init = Init::normal(config.deviation);
  config.folders.dropped_keys.emplace_back(
      "output_router_logits");  // whoever serves the model has no use for it
  if (options.inner_width == 0) options.inner_width = config.inner_width;
  config.make_mlp = [=](const Scope& block, const LlamaConfig& c, int64_t layer) -> LlamaConfig::Layer {
    if (!is_sparse[layer]) return {};
    MixtureOfExperts mixture(block / "mlp", c.width, options);
    if (!beside) return mixture;
    return [mixture, shared = beside(block / "mlp", c, layer)](Tensor x) {
      const Tensor routed = mixture(x);
      return routed + shared(x);
    };
  };
}

}  // namespace lockstep
