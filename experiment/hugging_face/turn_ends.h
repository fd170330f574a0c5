#pragma once

#include <cstdint>
#include <set>

#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

namespace lockstep {

/// The tokens with which the data's answers end, at which generation must stop. Plain text has none.
std::set<int32_t> find_ends_of_turns(const Dataset& data, const TokenizerFiles& tokenizer);

}  // namespace lockstep
