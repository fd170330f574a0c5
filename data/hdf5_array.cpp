#include <array>

#include <lockstep/data/hdf5_array.h>

namespace lockstep {

Hdf5Array::Hdf5Array(hid_t file, std::string path, int64_t file_size, const std::string& name)
    : path_(std::move(path)), name_(name.starts_with('/') ? name : "/" + name), file_size_(file_size) {
  const auto lock = lock_hdf5();
  layout_ = inspect_layout(open_hdf5_dataset(file, path_, name_), path_, where());
}

std::string Hdf5Array::where() const {
  return fmt::format("{}, dataset {}", path_, name_);
}

std::string Hdf5Array::where(int64_t element) const {
  if (layout_.shape.size() == 1) return fmt::format("{}, index {}", where(), element);
  const int64_t columns = layout_.shape.back();
  return fmt::format("{}, row {}, column {}", where(), element / columns, element % columns);
}

void Hdf5Array::open() {
  const int64_t size = plain_file_.emplace(path_).size();
  if (size != file_size_) {
    fail(Category::data, "{} changed while in use: it had {} bytes and now has {}", path_, file_size_, size);
  }
  if (layout_.offset) return;
  plain_file_.reset();

  const auto lock = lock_hdf5();
  const Hdf5Check check{Category::data, "cannot read " + where()};
  const Hdf5Id access(check(H5Pcreate(H5P_DATASET_ACCESS)));
  // Chunks that share a slot evict each other, and the hash rounds a row of chunks up to a power of two.
  const int64_t slots = 2 * cached_chunks_ + 1;
  check(H5Pset_chunk_cache(access, slots, cached_chunks_ * layout_.chunk_bytes(), 0));
  dataset_ = open_hdf5_dataset(open_hdf5_file(path_), path_, name_, access);
  memory_type_ = memory_type_of(dataset_, layout_);
  file_space_ = Hdf5Id(check(H5Dget_space(dataset_)));
  memory_space_ = Hdf5Id(check(H5Screate(H5S_SIMPLE)));
}

void Hdf5Array::close() {
  plain_file_.reset();
  for (Hdf5Id* id : {&memory_space_, &file_space_, &memory_type_, &dataset_}) *id = Hdf5Id();
}

void Hdf5Array::read(int64_t first, std::span<int64_t> values) {
  if (layout_.offset) {
    plain_file_->read(*layout_.offset + first * layout_.stored_bytes,
                      std::as_writable_bytes(values).first(values.size() * layout_.stored_bytes));
  } else {
    read_through_hdf5(first, values);
  }
  if (const auto inexact = widen_in_place(layout_.type, values)) {
    fail(Category::data, "found {}, where a whole number below 2^63 was expected\nin {}", inexact->value,
         where(first + inexact->index));
  }
}

void Hdf5Array::read_through_hdf5(int64_t first, std::span<int64_t> values) {
  const bool rows = layout_.shape.size() == 2;
  const std::array<hsize_t, 2> start = {rows ? first / values.size() : static_cast<hsize_t>(first), 0};
  const std::array<hsize_t, 2> count = {rows ? 1 : values.size(), values.size()};
  const auto lock = lock_hdf5();
  // Selections of one rank and shape spare HDF5 from mapping each element to its chunk.
  if (H5Sset_extent_simple(memory_space_, rows ? 2 : 1, count.data(), nullptr) < 0 ||
      H5Sselect_hyperslab(file_space_, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr) < 0 ||
      H5Dread(dataset_, memory_type_, memory_space_, file_space_, H5P_DEFAULT, values.data()) < 0) {
    fail(Category::data, "cannot read a sample: {}\nin {}\nThe file may be damaged.", hdf5_reason(),
         where(first));
  }
}

}  // namespace lockstep
