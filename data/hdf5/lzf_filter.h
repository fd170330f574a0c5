#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

/// False unless `input` is valid LZF that fills `output` exactly.
bool decompress_lzf(std::span<const uint8_t> input, std::span<uint8_t> output);

/// Teaches HDF5 to read what h5py writes with compression="lzf". The library does not come with that filter,
/// and Debian 12's plugin for it is not linked against liblzf, so it cannot be loaded.
void register_lzf_filter();

}  // namespace lockstep
