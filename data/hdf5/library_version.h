#pragma once

#include <string>

namespace lockstep {

/// "HDF5 1.10.8", of the library that is loaded.
std::string hdf5_version();

}  // namespace lockstep
