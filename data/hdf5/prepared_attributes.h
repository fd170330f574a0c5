#pragma once

#include <string>
#include <vector>

#include <lockstep/data/hdf5/library.h>

// Reading HDF5 attributes that may be absent, or of any type. Hold lock_hdf5().
namespace lockstep {

/// The strings or numbers of an attribute as text. There are none if it is absent, large or of another type.
std::vector<std::string> attribute_as_texts(hid_t object, const char* name);

/// The same for a dataset that `prepare` wrote. Other writers may mean other things by the name.
std::vector<std::string> prepared_names(hid_t dataset, const char* name);

/// The same for an attribute of one value, and else the empty string.
std::string prepared_text_attribute(hid_t object, const char* name);

}  // namespace lockstep
