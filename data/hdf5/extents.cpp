#include <algorithm>
#include <array>
#include <climits>

#include <lockstep/data/hdf5/extents.h>

namespace lockstep {
namespace {

// HDF5 walks its whole index to locate one chunk, so locating all of them takes quadratic time.
constexpr int64_t kMostLocatedChunks = 256;

bool chunks_are_plain_runs(const Hdf5Layout& layout) {
  return !layout.chunk.empty() && !layout.filtered &&
         std::equal(layout.chunk.begin() + 1, layout.chunk.end(), layout.shape.begin() + 1);
}

// Versions of HDF5 disagree on whether a chunk's address counts the user block.
bool has_user_block(hid_t dataset) {
  hsize_t bytes = 0;
  H5Pget_userblock(Hdf5Id(H5Fget_create_plist(Hdf5Id(H5Iget_file_id(dataset)))), &bytes);
  return bytes > 0;
}

}  // namespace

Hdf5Extents::Hdf5Extents(hid_t dataset, const Hdf5Layout& layout, const std::string& where,
                         OpenFiles& files) {
  const int64_t bytes = element_count(layout.shape) * layout.element_bytes();
  const Hdf5Id creation(H5Dget_create_plist(dataset));
  if (H5Pget_external_count(creation) > 0) {
    if (layout.varying_rows) {
      fail(Category::data, "{} has rows of varying length in external storage, which is not supported",
           where);
    }
    find_external(dataset, creation, bytes, where, files);
  } else if (layout.varying_rows) {
    return;
  } else if (layout.storage == H5D_CONTIGUOUS) {
    const haddr_t offset = H5Dget_offset(dataset);
    if (std::in_range<int64_t>(offset))
      append(files.at(hdf5_path_of(dataset)), static_cast<int64_t>(offset), bytes);
  } else if (chunks_are_plain_runs(layout) && layout.chunk_count() <= kMostLocatedChunks &&
             !has_user_block(dataset)) {
    find_chunks(dataset, layout, files.at(hdf5_path_of(dataset)));
  }
}

void Hdf5Extents::append(PlainFile& file, int64_t offset, int64_t bytes) {
  if (!empty()) {
    Extent& last = extents_.back();
    if (last.file == &file && last.offset + (last.end - last.first) == offset) {
      last.end += bytes;
      return;
    }
  }
  extents_.push_back({.file = &file, .offset = offset, .first = size(), .end = size() + bytes});
}

// HDF5 reads what lies past the end of an external file as zeros.
void Hdf5Extents::find_external(hid_t dataset, hid_t creation, int64_t bytes, const std::string& where,
                                OpenFiles& files) {
  const Hdf5Check check{Category::data, "cannot read " + where};
  for (unsigned index = 0; size() < bytes; ++index) {
    std::array<char, PATH_MAX> name{};
    off_t offset = 0;
    hsize_t reserved = 0;
    check(H5Pget_external(creation, index, name.size() - 1, name.data(), &offset, &reserved));
    const auto used = static_cast<int64_t>(std::min<hsize_t>(reserved, bytes - size()));
    const auto path = find_referenced_file(name.data(), hdf5_path_of(dataset), "HDF5_EXTFILE_PREFIX");
    if (!path) {
      fail(Category::data,
           "{} is stored in the external file {}, which is missing\n"
           "Put it beside the HDF5 file, or set HDF5_EXTFILE_PREFIX to its folder.",
           where, name.data());
    }
    PlainFile& file = files.at(*path);
    if (offset < 0 || used > file.size() - offset) {
      fail(Category::data, "{} takes {} bytes from offset {} of the external file {}, which has only {}",
           where, used, offset, *path, file.size());
    }
    append(file, offset, used);
  }
}

void Hdf5Extents::find_chunks(hid_t dataset, const Hdf5Layout& layout, PlainFile& file) {
  std::vector<hsize_t> corner(layout.shape.size());
  for (int64_t chunk = 0; chunk < layout.chunk_count(); ++chunk, corner[0] += layout.chunk[0]) {
    unsigned skipped_filters = 0;
    haddr_t offset = HADDR_UNDEF;
    hsize_t bytes = 0;
    H5Dget_chunk_info_by_coord(dataset, corner.data(), &skipped_filters, &offset, &bytes);
    if (!std::in_range<int64_t>(offset) || std::cmp_not_equal(bytes, layout.chunk_bytes())) {
      extents_.clear();
      return;
    }
    append(file, static_cast<int64_t>(offset), layout.chunk_bytes());
  }
}

void Hdf5Extents::read(int64_t first, std::span<std::byte> bytes) const {
  for (auto extent = std::ranges::upper_bound(extents_, first, {}, &Extent::end); !bytes.empty(); ++extent) {
    const int64_t count = std::min(std::ssize(bytes), extent->end - first);
    extent->file->read(extent->offset + (first - extent->first), bytes.first(count));
    first += count;
    bytes = bytes.subspan(count);
  }
}

}  // namespace lockstep
