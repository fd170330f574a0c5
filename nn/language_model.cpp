#include <lockstep/nn/language_model.h>
#include <lockstep/nn/models/gpt2.h>
#include <lockstep/nn/models/llama.h>

namespace lockstep {

std::unique_ptr<LanguageModel> build_model(const Settings& settings, Blueprint& blueprint) {
  using Builder = std::unique_ptr<LanguageModel> (*)(const Settings&, const Scope&);
  const auto build = settings.choice<Builder>("model_type", {{"gpt2", build_gpt2}, {"llama", build_llama}});
  settings.choice<bool>("task", {{"causal_lm", true}}, true);
  // Keys of config.json that say nothing about training.
  settings.accept({"_name_or_path", "architectures", "transformers_version", "torch_dtype", "dtype",
                   "use_cache", "bos_token_id", "eos_token_id", "pad_token_id", "task_specific_params",
                   "id2label", "label2id"});
  if (settings.has("quantization_config"))
    settings.refuse("quantization_config", "quantized folders cannot be trained");
  auto model = build(settings, Scope(blueprint));
  settings.check_unknown_outside_json();
  return model;
}

}  // namespace lockstep
