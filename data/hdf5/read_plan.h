#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/array.h>

namespace lockstep {

/// What one sample takes from an array.
struct ArrayRead {
  Hdf5Array* array;
  int64_t sample_elements;
  size_t sample_axis = 0;  ///< Unless it is the first, those elements are not consecutive.
};

/// What one sample takes from the arrays of its file.
using FileReads = std::vector<ArrayRead>;

/// Shares a fixed allowance of memory and descriptors among the files of a data set with this many sources:
/// it sizes their chunk caches and the limits of `open_files`. Returns why random order would be slow and
/// what to do about it, or nothing if it would not.
std::string plan_reads(std::span<const FileReads> files, int64_t sources, OpenFiles& open_files);

}  // namespace lockstep
