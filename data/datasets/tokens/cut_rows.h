#pragma once

#include <string>

#include <lockstep/data/datasets/file_sequence.h>
#include <lockstep/data/datasets/tokens/token_file.h>
#include <lockstep/data/mixture_order.h>

namespace lockstep {

/// Counts the rows of a source that truncation leaves with none of their targets. It refuses the source if
/// they are most of its rows, and otherwise warns.
void check_cut_rows(const FileSequence<TokenFile>& files, const MixedSource& source);

}  // namespace lockstep
