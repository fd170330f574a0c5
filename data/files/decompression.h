#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

namespace lockstep {

/// Reads the bytes that come next, and returns how many. They fill the span unless they are the last.
using ByteReader = std::function<size_t(std::span<char> bytes)>;

/// What a plain, gzip or zstd file holds. `on_read`, if any, is told how many of its own bytes have been
/// read.
ByteReader decompressed_file(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read);

/// The same for standard input, where gzip's bytes are counted after decompression.
ByteReader decompressed_standard_input(const std::function<void(int64_t)>& on_read);

}  // namespace lockstep
