#pragma once

#include <map>
#include <string>
#include <vector>

namespace lockstep {

/// What can be known cheaply of the content of HDF5 files, however large: a hash for each name of a dataset,
/// through all files. A prepared dataset brings its own, and small ones such as labels are read.
std::map<std::string, std::string> dataset_hashes(const std::vector<std::string>& files);

}  // namespace lockstep
