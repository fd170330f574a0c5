#pragma once

#include <memory>

#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {

/// Loads the files with transformers, in a child process that runs tokenizer_child.py.
std::unique_ptr<Tokenizer> open_python_tokenizer(const TokenizerFiles& files);

}  // namespace lockstep
