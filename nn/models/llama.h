#pragma once

#include <lockstep/nn/language_model.h>

namespace lockstep {

// Families that are a Llama but for a few options.
std::unique_ptr<LanguageModel> build_llama(const Settings& settings, const Scope& root);
std::unique_ptr<LanguageModel> build_mistral(const Settings& settings, const Scope& root);
std::unique_ptr<LanguageModel> build_qwen2(const Settings& settings, const Scope& root);
std::unique_ptr<LanguageModel> build_qwen3(const Settings& settings, const Scope& root);

}  // namespace lockstep
