#pragma once

#include <lockstep/nn/language_model.h>

namespace lockstep {

std::unique_ptr<LanguageModel> build_gpt2(const Settings& settings, const Scope& root);

}  // namespace lockstep
