#pragma once

#include <string>

#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/inspect/describe_file.h>

namespace lockstep {

/// The second half of describe_data_file, for the dataset that `options` name. Hold lock_hdf5().
std::string describe_sample(hid_t file, const std::string& path, const InspectOptions& options);

}  // namespace lockstep
