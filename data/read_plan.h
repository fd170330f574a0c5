#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include <lockstep/data/token_file.h>

namespace lockstep {

/// Shares a fixed allowance of memory and descriptors among the files of a data set with this many sources:
/// it sizes their chunk caches and the limits of `open_files`. Returns why random order would be slow and
/// what to do about it, or nothing if it would not.
std::string plan_reads(std::span<const std::unique_ptr<TokenFile>> files, int64_t sources,
                       OpenFiles& open_files);

}  // namespace lockstep
