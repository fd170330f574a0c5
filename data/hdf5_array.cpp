#include <algorithm>

#include <lockstep/core/activity.h>
#include <lockstep/data/hdf5_array.h>

namespace lockstep {
namespace {

constexpr int kDeepestVirtual = 8;

std::string from_root(const std::string& name) {
  return name.starts_with('/') ? name : "/" + name;
}

[[noreturn]] void fail_inexact(const InexactElement& element, const std::string& where) {
  fail(Category::data, "found {}, where a whole number below 2^63 was expected\nin {}", element.value, where);
}

}  // namespace

Hdf5Array::Hdf5Array(hid_t file, const std::string& path, const std::string& name, OpenFiles& files,
                     int depth)
    : Hdf5Array(open_hdf5_dataset(file, path, from_root(name)), files.at(path), name, files, depth) {}

Hdf5Array::Hdf5Array(Hdf5Id dataset, PlainFile& file, const std::string& name, OpenFiles& files, int depth)
    : files_(files),
      file_(file),
      name_(from_root(name)),
      layout_(inspect_layout(dataset, where())),
      extents_(dataset, layout_, where(), files) {
  activity::beat();
  if (layout_.shape.empty())
    fail(Category::data, "{} is a single value, where an array was expected", where());
  if (layout_.storage != H5D_VIRTUAL || element_count(layout_.shape) == 0) return;
  if (depth == kDeepestVirtual) {
    fail(Category::data, "{} is virtual more than {} levels deep\nIs it its own source?", where(), depth);
  }
  virtual_.emplace(std::move(dataset), *this,
                   [&](const std::string& path, const std::string& source) -> Hdf5Array& {
                     return source_at(path, source, depth + 1);
                   });
}

Hdf5Array& Hdf5Array::source_at(const std::string& path, const std::string& name, int depth) {
  std::unique_ptr<Hdf5Array>& source = sources_[{path, name}];
  if (!source)
    source = std::make_unique<Hdf5Array>(open_hdf5_file(files_.at(path).path()), path, name, files_, depth);
  return *source;
}

std::string Hdf5Array::where() const {
  return fmt::format("{}, dataset {}", file_.path(), name_);
}

std::string Hdf5Array::where(int64_t element) const {
  return fmt::format("{}, {}", where(), describe_element(layout_.shape, element));
}

std::string Hdf5Array::where(int64_t row, int64_t column) const {
  return fmt::format("{}, row {}, column {}", where(), row, column);
}

std::vector<Hdf5Array*> Hdf5Array::stores() {
  if (!virtual_) return {this};
  std::vector<Hdf5Array*> all;
  for (const auto& [key, source] : sources_) std::ranges::copy(source->stores(), std::back_inserter(all));
  return all;
}

void Hdf5Array::read(int64_t first, std::span<int64_t> values) {
  if (virtual_) {
    while (!values.empty()) {
      const VirtualMap::Piece piece = virtual_->piece_from(first);
      const int64_t count = std::min(piece.length, std::ssize(values));
      piece.source.read(piece.first, values.first(count));
      first += count;
      values = values.subspan(count);
    }
    return;
  }
  files_.stored.resize(values.size() * layout_.element_bytes());
  read_stored(first, files_.stored);
  if (const auto inexact = layout_.number.widen(files_.stored.data(), values)) {
    fail_inexact(*inexact, where(first + inexact->index));
  }
}

void Hdf5Array::read_stored(int64_t first, std::span<std::byte> bytes) {
  const int64_t element_bytes = layout_.element_bytes();
  if (!extents_.empty()) {
    extents_.read(first * element_bytes, bytes);
    return;
  }
  const auto lock = lock_hdf5();
  const int64_t width = layout_.shape.back();
  while (!bytes.empty()) {
    const int64_t count = std::min(std::ssize(bytes) / element_bytes, width - first % width);
    reader().read(first, count, bytes.data());
    first += count;
    bytes = bytes.subspan(count * element_bytes);
  }
}

void Hdf5Array::read_row(int64_t row, std::vector<int64_t>& values) {
  if (virtual_) {
    const VirtualMap::Piece piece = virtual_->piece_from(row);
    piece.source.read_row(piece.first, values);
    return;
  }
  const auto lock = lock_hdf5();
  hvl_t stored{};
  reader().read(row, 1, &stored);
  const std::unique_ptr<void, herr_t (*)(void*)> elements(stored.p, H5free_memory);
  values.resize(stored.len);
  if (const auto inexact = layout_.number.widen(elements.get(), values)) {
    fail_inexact(*inexact, where(row, inexact->index));
  }
}

const Hdf5Reader& Hdf5Array::reader() {
  if (!reader_) {
    files_.datasets.make_room([this] { reader_.reset(); });
    file_.check_unchanged();
    reader_ = std::make_unique<Hdf5Reader>(file_.path(), name_, layout_, cached_chunks_);
  }
  return *reader_;
}

}  // namespace lockstep
