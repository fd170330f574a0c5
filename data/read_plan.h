#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include <lockstep/data/token_file.h>

namespace lockstep {

/// How a data set is read within a fixed allowance of memory and file handles.
struct ReadPlan {
  size_t open_files;            ///< How many files may be open at once.
  std::string shuffle_warning;  ///< Why random order would be slow, and what to do. Empty if it would not.
};

/// Also sizes the chunk cache of every array in `files`.
ReadPlan plan_reads(std::span<const std::unique_ptr<TokenFile>> files);

}  // namespace lockstep
