#include <algorithm>
#include <array>

#include <lockstep/data/hdf5/reader.h>

namespace lockstep {
namespace {

// By default HDF5 clears a MiB of conversion space for every varying row that it reads.
constexpr size_t kConversionBytes = 256;

}  // namespace

Hdf5Reader::Hdf5Reader(const std::string& path, const std::string& name, const Hdf5Layout& layout,
                       int64_t cached_chunks)
    : where_(fmt::format("{}, dataset {}", path, name)), layout_(layout) {
  const Hdf5Check check{Category::data, "cannot read " + where_};
  const Hdf5Id access(check(H5Pcreate(H5P_DATASET_ACCESS)));
  // Chunks that share a slot evict each other, and the hash rounds each inner axis up to a power of two.
  const int64_t slots = (cached_chunks << std::clamp<size_t>(layout.shape.size() - 1, 1, 4)) + 1;
  check(H5Pset_chunk_cache(access, slots, cached_chunks * layout.chunk_bytes(), 0));
  dataset_ = open_hdf5_dataset(open_hdf5_file(path), path, name, access);
  type_ = Hdf5Id(check(H5Dget_type(dataset_)));
  file_space_ = Hdf5Id(check(H5Dget_space(dataset_)));
  memory_space_ = Hdf5Id(check(H5Screate(H5S_SIMPLE)));
  transfer_ = Hdf5Id(check(H5Pcreate(H5P_DATASET_XFER)));
  if (layout.varying_rows) check(H5Pset_buffer(transfer_, kConversionBytes, nullptr, nullptr));
}

void Hdf5Reader::read(int64_t first, const Shape& box, void* stored) const {
  const int rank = static_cast<int>(layout_.shape.size());
  std::array<hsize_t, H5S_MAX_RANK> start{};
  std::ranges::copy(coordinates_of(layout_.shape, first), start.begin());
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  std::ranges::copy(box, sizes.begin());
  // Selections of one rank and shape spare HDF5 from mapping each element to its chunk.
  if (H5Sset_extent_simple(memory_space_, rank, sizes.data(), nullptr) < 0 ||
      H5Sselect_hyperslab(file_space_, H5S_SELECT_SET, start.data(), nullptr, sizes.data(), nullptr) < 0 ||
      H5Dread(dataset_, type_, memory_space_, file_space_, transfer_, stored) < 0) {
    fail(Category::data, "cannot read a sample: {}\nin {}, {}\nThe file may be damaged.", hdf5_reason(),
         where_, describe_element(layout_.shape, first));
  }
}

}  // namespace lockstep
