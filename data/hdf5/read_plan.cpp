#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/hdf5/read_plan.h>

namespace lockstep {
namespace {

// HDF5 takes up to a MiB for each open file, apart from its chunks.
constexpr int64_t kMostLibraryFiles = 64;
constexpr int64_t kCacheBytes = int64_t{32} << 20;
constexpr int64_t kCacheEntryBytes = 512;

// Decoding less than this for a sample costs about as much as the call into HDF5.
constexpr int64_t kCheapDecodeBytes = int64_t{16} << 10;

constexpr std::string_view kRewriteAdvice =
    "Set data.shuffle to false, or rewrite such files without chunks and compression: with h5py, or, unless "
    "they use lzf, with `h5repack -f NONE -l CONTI OLD.h5 NEW.h5`.";

/// An array that only HDF5 can read.
struct LibraryArray : ArrayRead {
  const Hdf5Layout& layout() const { return array->layout(); }
  int64_t chunks_in_sample() const {
    int64_t chunks = 1;
    int64_t steps = sample_elements;
    for (size_t axis = layout().shape.size(); axis-- > 0;) {
      if (axis == sample_axis && axis > 0) continue;
      chunks *= ceil_div(std::min(steps, layout().shape[axis]), layout().chunk[axis]);
      steps = ceil_div(steps, layout().shape[axis]);
    }
    return chunks;
  }
  int64_t cache_bytes(int64_t chunks) const {
    return layout().chunk.empty() ? 0 : chunks * (layout().chunk_bytes() + kCacheEntryBytes);
  }
};

struct LibraryArrays {
  std::vector<LibraryArray> all;
  int64_t in_a_sample = 1;  ///< The most of one file's arrays that are among them.
};

LibraryArrays find_library_arrays(std::span<const FileReads> files) {
  LibraryArrays found;
  for (const FileReads& file : files) {
    int64_t in_a_sample = 0;
    for (const ArrayRead& read : file) {
      const size_t before = found.all.size();
      for (Hdf5Array* store : read.array->stores()) {
        if (!store->needs_library()) continue;
        found.all.push_back(
            {{store, store->layout().varying_rows ? 1 : read.sample_elements, read.sample_axis}});
      }
      if (found.all.size() > before) ++in_a_sample;
    }
    found.in_a_sample = std::max(found.in_a_sample, in_a_sample);
  }
  return found;
}

bool fit_in_cache(std::span<const LibraryArray> arrays) {
  int64_t bytes = 0;
  for (const LibraryArray& entry : arrays) bytes += entry.cache_bytes(entry.layout().chunk_count());
  return bytes <= kCacheBytes;
}

// Reading in order then decodes each chunk once. Plain chunks get no cache, so HDF5 reads just the sample.
int64_t cache_one_sample(const LibraryArray& entry) {
  if (!entry.layout().filtered) return 0;
  const int64_t chunks = entry.chunks_in_sample() + 1;
  entry.array->cache_chunks(chunks);
  return entry.cache_bytes(chunks);
}

std::string why_slow(const LibraryArray& entry, bool reopened) {
  const Hdf5Layout& layout = entry.layout();
  if (layout.filtered) {
    const int64_t wanted = entry.sample_elements * layout.element_bytes();
    const int64_t decoded = entry.chunks_in_sample() * layout.chunk_bytes();
    if (decoded > std::max(kCheapDecodeBytes, 4 * wanted)) {
      return fmt::format("each sample of {} bytes decompresses {} KiB of chunks. {}", wanted, decoded >> 10,
                         kRewriteAdvice);
    }
  }
  if (!reopened) return {};
  if (layout.varying_rows) {
    return fmt::format(
        "its rows vary in length, and too many files are read to keep it open. Set data.shuffle to false, or "
        "join such files into {} or fewer.",
        kMostLibraryFiles);
  }
  return fmt::format("it is not contiguous, and too many files are read to keep it open. {}", kRewriteAdvice);
}

}  // namespace

std::string plan_reads(std::span<const FileReads> files, int64_t sources, OpenFiles& open_files) {
  const auto [arrays, in_a_sample] = find_library_arrays(files);
  const int64_t descriptors =
      reserve_descriptors(std::ssize(open_files.files) + open_files.unopened + 2 * kMostLibraryFiles);
  const int64_t library_files = std::clamp<int64_t>(descriptors / 2, 1, kMostLibraryFiles);
  open_files.descriptors.set_limit(std::max<int64_t>(descriptors - library_files, 1));

  const int64_t most_open = library_files * in_a_sample;
  if (std::ssize(arrays) <= most_open && fit_in_cache(arrays)) {
    for (const LibraryArray& entry : arrays) entry.array->cache_chunks(entry.layout().chunk_count());
    open_files.datasets.set_limit(most_open);
    return {};
  }
  int64_t largest_cache = 1;
  for (const LibraryArray& entry : arrays) largest_cache = std::max(largest_cache, cache_one_sample(entry));
  // Sources take turns, so each needs a file open even when they are read in order.
  const int64_t open = std::min(std::max(kCacheBytes / largest_cache, sources * in_a_sample), most_open);
  open_files.datasets.set_limit(open);
  for (const LibraryArray& entry : arrays) {
    const std::string reason = why_slow(entry, std::ssize(arrays) > open);
    if (!reason.empty()) return fmt::format("shuffling {} will be slow: {}", entry.array->where(), reason);
  }
  return {};
}

}  // namespace lockstep
