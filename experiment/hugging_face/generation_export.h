#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include <lockstep/data/tokenizer/tokenizer_files.h>
#include <lockstep/experiment/experiment.h>

namespace lockstep {

/// The tokens with which the data's answers end, at which generation must stop. Plain text has none.
std::set<int32_t> find_ends_of_turns(const Dataset& data, const TokenizerFiles& tokenizer);

/// The generation_config.json of a trained model whose config.json is `model_config`.
std::string generation_config_for(const Experiment& experiment, std::string_view model_config,
                                  const std::set<int32_t>& turn_ends);

}  // namespace lockstep
