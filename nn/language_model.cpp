#include <lockstep/nn/language_model.h>
#include <lockstep/nn/models/gpt2.h>
#include <lockstep/nn/models/llama.h>

namespace lockstep {
namespace {

// Training ignores these, but transformers will not load an export in which they are wrong.
void check_passed_on_keys(const Settings& settings, int64_t vocabulary) {
  settings.find<bool>("use_cache");
  settings.find<int64_t>("bos_token_id");
  if (settings.find<int64_t>("pad_token_id").value_or(0) >= vocabulary) {
    settings.refuse("pad_token_id", fmt::format("must be below vocab_size = {}", vocabulary));
  }
  const auto ends = settings.find<std::vector<int64_t>>("eos_token_id");
  if (ends && ends->size() == 1) settings.record<int64_t>("eos_token_id", ends->front());
}

}  // namespace

std::unique_ptr<LanguageModel> build_model(const Settings& settings, Blueprint& blueprint) {
  using Builder = std::unique_ptr<LanguageModel> (*)(const Settings&, const Scope&);
  const auto build = settings.choice<Builder>("model_type", {{"gpt2", build_gpt2},
                                                             {"llama", build_llama},
                                                             {"mistral", build_mistral},
                                                             {"qwen2", build_qwen2},
                                                             {"qwen3", build_qwen3}});
  settings.choice<bool>("task", {{"causal_lm", true}}, true);
  for (const std::string_view key : kInertModelKeys) settings.accept({key});
  if (settings.has("quantization_config"))
    settings.refuse("quantization_config", "quantized folders cannot be trained");
  auto model = build(settings, Scope(blueprint));
  check_passed_on_keys(settings, model->traits().vocabulary);
  settings.check_unknown_outside_json();
  return model;
}

ModelOutline outline_model(const Settings& settings, const Tuning& tuning) {
  Blueprint blueprint{.options = {.tuning = tuning}};
  const std::unique_ptr<LanguageModel> model = build_model(settings, blueprint);
  return {model->traits(), logical_tensors(blueprint.parameters)};
}

}  // namespace lockstep
