#include <algorithm>

#include <lockstep/core/arithmetic.h>
#include <lockstep/data/read_plan.h>

namespace lockstep {
namespace {

using Files = std::span<const std::unique_ptr<TokenFile>>;

// Up to three descriptors each, for two data sets, stay well under the usual limit of 1,024.
constexpr int64_t kMaxOpenFiles = 64;
constexpr int64_t kCacheBytes = int64_t{32} << 20;
constexpr int64_t kCacheEntryBytes = 512;

// Decoding less than this for a sample costs about as much as the call into HDF5.
constexpr int64_t kCheapDecodeBytes = int64_t{16} << 10;

constexpr std::string_view kRewriteAdvice =
    "Set data.shuffle to false, or rewrite such files without chunks and compression: with h5py, or, unless "
    "they use lzf, with `h5repack -f NONE -l CONTI OLD.h5 NEW.h5`.";

int64_t cache_bytes(const Hdf5Layout& layout, int64_t chunks) {
  return layout.chunk.empty() ? 0 : chunks * (layout.chunk_bytes() + kCacheEntryBytes);
}

int64_t chunks_in_sample(const Hdf5Layout& layout, int64_t seq_len) {
  return ceil_div(seq_len + 1, layout.chunk.back());
}

bool fits_in_cache(Files files) {
  if (std::ssize(files) > kMaxOpenFiles) return false;
  int64_t bytes = 0;
  for (const auto& file : files) {
    for (const Hdf5Array* array : file->arrays()) {
      bytes += cache_bytes(array->layout(), array->layout().chunk_count());
    }
  }
  return bytes <= kCacheBytes;
}

// Reading in order then decodes each chunk once. Plain chunks get no cache, so HDF5 reads just the sample.
int64_t cache_one_sample(TokenFile& file) {
  int64_t bytes = 0;
  for (Hdf5Array* array : file.arrays()) {
    if (!array->layout().filtered) continue;
    const int64_t chunks = chunks_in_sample(array->layout(), file.seq_len()) + 1;
    array->cache_chunks(chunks);
    bytes += cache_bytes(array->layout(), chunks);
  }
  return bytes;
}

std::string find_slow_array(const TokenFile& file, bool reopened) {
  for (const Hdf5Array* array : file.arrays()) {
    const Hdf5Layout& layout = array->layout();
    if (layout.chunk.empty()) continue;
    const int64_t wanted = (file.seq_len() + 1) * layout.stored_bytes;
    const int64_t decoded = chunks_in_sample(layout, file.seq_len()) * layout.chunk_bytes();
    if (layout.filtered && decoded > std::max(kCheapDecodeBytes, 4 * wanted)) {
      return fmt::format(
          "shuffling {} will be slow: each sample of {} bytes decompresses {} KiB of chunks. {}",
          array->where(), wanted, decoded >> 10, kRewriteAdvice);
    }
    if (reopened) {
      return fmt::format(
          "shuffling {} will be slow: it is chunked, and too many files are read to keep it open. {}",
          array->where(), kRewriteAdvice);
    }
  }
  return {};
}

}  // namespace

ReadPlan plan_reads(Files files) {
  if (fits_in_cache(files)) {
    for (const auto& file : files) {
      for (Hdf5Array* array : file->arrays()) array->cache_chunks(array->layout().chunk_count());
    }
    return {.open_files = files.size()};
  }
  int64_t largest_cache = 1;
  for (const auto& file : files) largest_cache = std::max(largest_cache, cache_one_sample(*file));
  ReadPlan plan{.open_files =
                    narrow<size_t>(std::clamp<int64_t>(kCacheBytes / largest_cache, 1, kMaxOpenFiles))};
  for (const auto& file : files) {
    plan.shuffle_warning = find_slow_array(*file, files.size() > plan.open_files);
    if (!plan.shuffle_warning.empty()) break;
  }
  return plan;
}

}  // namespace lockstep
