#include <algorithm>
#include <utility>

#include <hdf5.h>

#include <lockstep/data/hdf5/lzf_filter.h>

namespace lockstep {
namespace {

constexpr H5Z_filter_t kLzfFilter = 32000;
constexpr size_t kChunkBytesParameter = 2;

// Replaces `*buffer` and returns its new size, or 0 for a failure.
size_t filter_chunk(unsigned flags, size_t parameter_count, const unsigned* parameters, size_t stored_bytes,
                    size_t* capacity, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || parameter_count <= kChunkBytesParameter) return 0;
  const size_t bytes = parameters[kChunkBytesParameter];
  void* chunk = H5allocate_memory(bytes, false);
  if (chunk == nullptr) return 0;
  if (!decompress_lzf({static_cast<const uint8_t*>(*buffer), stored_bytes},
                      {static_cast<uint8_t*>(chunk), bytes})) {
    H5free_memory(chunk);
    return 0;
  }
  H5free_memory(std::exchange(*buffer, chunk));
  *capacity = bytes;
  return bytes;
}

}  // namespace

// Each item starts with a byte of 3 bits L and 5 bits N. If L is 0, N + 1 literal bytes follow. Otherwise
// L + 2 earlier bytes repeat: an L of 7 is raised by the next byte, and N and one more byte say how far back.
bool decompress_lzf(std::span<const uint8_t> input, std::span<uint8_t> output) {
  size_t read = 0;
  size_t written = 0;
  while (read < input.size()) {
    const size_t high = input[read] >> 5;
    const size_t low = input[read++] & 31;
    if (high == 0) {
      const size_t length = low + 1;
      if (length > input.size() - read || length > output.size() - written) return false;
      std::copy_n(&input[read], length, &output[written]);
      read += length;
      written += length;
      continue;
    }
    if (input.size() - read < (high == 7 ? 2U : 1U)) return false;
    const size_t length = high + 2 + (high == 7 ? input[read++] : 0);
    const size_t distance = (low << 8) + input[read++] + 1;
    if (distance > written || length > output.size() - written) return false;
    // Byte by byte, since a run may repeat what it has just written.
    for (const size_t end = written + length; written < end; ++written)
      output[written] = output[written - distance];
  }
  return written == output.size();
}

void register_lzf_filter() {
  const H5Z_class2_t filter{.version = H5Z_CLASS_T_VERS,
                            .id = kLzfFilter,
                            .decoder_present = 1,
                            .name = "lzf",
                            .filter = filter_chunk};
  H5Zregister(&filter);
}

}  // namespace lockstep
