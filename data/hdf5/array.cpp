#include <algorithm>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/hdf5/array.h>

namespace lockstep {
namespace {

constexpr int kDeepestVirtual = 8;

std::string from_root(const std::string& name) {
  return name.starts_with('/') ? name : "/" + name;
}

[[noreturn]] void fail_inexact(const InexactElement& element, const std::string& where) {
  fail(Category::data, "found {}, where a whole number below 2^63 was expected\nin {}", element.value, where);
}

/// The largest box of consecutive elements that starts at element `first` and has at most `most` of them.
Shape largest_box(const Shape& shape, int64_t first, int64_t most) {
  Shape box(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 0 && most > 0; first /= shape[axis], most /= shape[axis]) {
    box[axis] = std::min(most, shape[axis] - first % shape[axis]);
    if (box[axis] < shape[axis]) break;
  }
  return box;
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
      extents_(dataset, layout_, where(), files),
      packing_(files.unpacks ? PackedNumbers(dataset, layout_.number, where()) : PackedNumbers()) {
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
  // Sources unpack themselves, each by its own scale, and the attributes here can only be a copy.
  if (std::ranges::any_of(sources_, [](const auto& source) { return source.second->is_packed(); }))
    packing_ = {};
}

bool Hdf5Array::is_packed() const {
  return packing_.changes_values() ||
         std::ranges::any_of(sources_, [](const auto& source) { return source.second->is_packed(); });
}

bool Hdf5Array::marks_missing() const {
  return packing_.marks_missing() ||
         std::ranges::any_of(sources_, [](const auto& source) { return source.second->marks_missing(); });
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

template <class Value>
void Hdf5Array::read_from_sources(int64_t first, std::span<Value> values) {
  while (!values.empty()) {
    const VirtualMap::Piece piece = virtual_->piece_from(first);
    const int64_t count = std::min(piece.length, std::ssize(values));
    piece.source.read(piece.first, values.first(count));
    first += count;
    values = values.subspan(count);
  }
}

void Hdf5Array::read(int64_t first, std::span<int64_t> values) {
  if (virtual_) return read_from_sources(first, values);
  if (const auto inexact = layout_.number.widen(read_stored(first, std::ssize(values)), values)) {
    fail_inexact(*inexact, where(first + inexact->index));
  }
}

void Hdf5Array::read(int64_t first, std::span<double> values) {
  if (virtual_) {
    read_from_sources(first, values);
  } else {
    layout_.number.widen(read_stored(first, std::ssize(values)), values);
  }
  packing_.unpack(values);
}

void Hdf5Array::read_slab(size_t axis, int64_t first, int64_t count, std::span<double> values) {
  const Shape& shape = layout_.shape;
  int64_t step = 1;
  for (size_t inner = axis + 1; inner < shape.size(); ++inner) step *= shape[inner];
  if (virtual_ || !extents_.empty()) {
    const int64_t run = count * step;
    for (int64_t element = first * step; !values.empty(); element += shape[axis] * step) {
      read(element, values.first(run));
      values = values.subspan(run);
    }
    return;
  }
  // In one call, HDF5 decodes each chunk once.
  Shape box = shape;
  box[axis] = count;
  files_.stored.resize(values.size() * layout_.element_bytes());
  const auto lock = lock_hdf5();
  reader().read(first * step, box, files_.stored.data());
  layout_.number.widen(files_.stored.data(), values);
  packing_.unpack(values);
}

const std::byte* Hdf5Array::read_stored(int64_t first, int64_t count) {
  const int64_t element_bytes = layout_.element_bytes();
  files_.stored.resize(count * element_bytes);
  if (!extents_.empty()) {
    extents_.read(first * element_bytes, files_.stored);
    return files_.stored.data();
  }
  const auto lock = lock_hdf5();
  for (int64_t done = 0; done < count;) {
    const Shape box = largest_box(layout_.shape, first + done, count - done);
    reader().read(first + done, box, &files_.stored[done * element_bytes]);
    done += element_count(box);
  }
  return files_.stored.data();
}

void Hdf5Array::read_row(int64_t row, std::vector<int64_t>& values) {
  if (virtual_) {
    const VirtualMap::Piece piece = virtual_->piece_from(row);
    piece.source.read_row(piece.first, values);
    return;
  }
  const auto lock = lock_hdf5();
  hvl_t stored{};
  reader().read(row, Shape(layout_.shape.size(), 1), &stored);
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
