#pragma once

#include <lockstep/data/datasets/tokens/text_dataset.h>
#include <lockstep/data/datasets/tokens/token_masking.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

// What a TextSource's options mean for one task.
namespace lockstep {

/// Whether tokens are masked as they are read.
bool masks_tokens(const TextSource& source, const DataNeeds& needs);

/// Refuses options that the task cannot use.
void check_text_options(const TextSource& source, const DataNeeds& needs);

/// The special tokens that the options give, or else those that the file at `path` records.
SpecialTokens special_tokens_of(const TextSource& source, const std::string& path);

/// Refuses to mask without a mask token. `special` is that of the file at `path`.
TokenMasking masking_of(const TextOptions& options, const SpecialTokens& special, int64_t vocabulary,
                        const std::string& path);

}  // namespace lockstep
