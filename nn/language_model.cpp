#include <lockstep/nn/language_model.h>
#include <lockstep/nn/models/gpt2.h>
#include <lockstep/nn/models/llama.h>

namespace lockstep {

std::unique_ptr<LanguageModel> build_model(const Settings& settings, Blueprint& blueprint) {
  using Builder = std::unique_ptr<LanguageModel> (*)(const Settings&, const Scope&);
  const auto build = settings.choice<Builder>("model_type", {{"gpt2", build_gpt2}, {"llama", build_llama}});
  settings.choice<bool>("task", {{"causal_lm", true}}, true);
  for (const std::string_view key : kInertModelKeys) settings.accept({key});
  if (settings.has("quantization_config"))
    settings.refuse("quantization_config", "quantized folders cannot be trained");
  auto model = build(settings, Scope(blueprint));
  settings.check_unknown_outside_json();
  return model;
}

}  // namespace lockstep
