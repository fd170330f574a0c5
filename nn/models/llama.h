#pragma once

#include <lockstep/nn/language_model.h>

namespace lockstep {

std::unique_ptr<LanguageModel> build_llama(const Settings& settings, const Scope& root);

}  // namespace lockstep
