#include <algorithm>
#include <bit>

#include <lockstep/data/files/hasher.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/prepared_file.h>

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "an unswapped type is little-endian");

constexpr int64_t kWrittenBlockBytes = int64_t{1} << 20;
constexpr int64_t kWrittenBlockRows = 256;

template <class Narrow>
void append_narrowed(Spool& spool, std::span<const int32_t> ids) {
  const std::vector<Narrow> narrowed(ids.begin(), ids.end());
  spool.append(std::as_bytes(std::span(narrowed)));
}

}  // namespace

ElementType token_type_for(int64_t vocabulary) {
  return {ElementType::Kind::unsigned_integer, vocabulary <= 256 ? 1 : vocabulary <= 65536 ? 2 : 4};
}

void append_tokens(Spool& spool, ElementType type, std::span<const int32_t> ids) {
  if (type.bytes == 1) return append_narrowed<uint8_t>(spool, ids);
  if (type.bytes == 2) return append_narrowed<uint16_t>(spool, ids);
  spool.append(std::as_bytes(ids));
}

std::string numpy_name_of(ElementType type) {
  using enum ElementType::Kind;
  return fmt::format("{}{}",
                     type.kind == floating         ? "float"
                     : type.kind == signed_integer ? "int"
                                                   : "uint",
                     type.bytes * 8);
}

PreparedFile::PreparedFile(const std::filesystem::path& path)
    : staged_(path), check_{Category::io, "cannot write " + path.string()} {
  const Hdf5Id access = hdf5_file_access();
  file_ = Hdf5Id(check_(H5Fcreate(staged_.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)));
}

Hdf5Id PreparedFile::create_dataset(const std::string& name, hid_t type, const Shape& shape) {
  const Hdf5Id links(check_(H5Pcreate(H5P_LINK_CREATE)));
  check_(H5Pset_create_intermediate_group(links, 1));
  const Hdf5Id creation(check_(H5Pcreate(H5P_DATASET_CREATE)));
  check_(H5Pset_obj_track_times(creation, false));
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Hdf5Id space(check_(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr)));
  return Hdf5Id(check_(H5Dcreate2(file_, name.c_str(), type, space, links, creation, H5P_DEFAULT)));
}

Hdf5Id PreparedFile::type_of(ElementType type) const {
  const bool floating = type.kind == ElementType::Kind::floating;
  Hdf5Id id(check_(H5Tcopy(!floating ? H5T_STD_U64LE : type.bytes == 8 ? H5T_IEEE_F64LE : H5T_IEEE_F32LE)));
  if (floating && type.bytes == 2) {
    check_(H5Tset_fields(id, 15, 10, 5, 0, 10));
    check_(H5Tset_ebias(id, 15));
  }
  check_(H5Tset_size(id, type.bytes));
  if (type.kind == ElementType::Kind::signed_integer) check_(H5Tset_sign(id, H5T_SGN_2));
  return id;
}

void PreparedFile::write_block(hid_t dataset, hid_t type, const std::vector<hsize_t>& start,
                               const std::vector<hsize_t>& count, const void* elements) const {
  const Hdf5Id block(check_(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr)));
  const Hdf5Id place(check_(H5Dget_space(dataset)));
  check_(H5Sselect_hyperslab(place, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  check_(H5Dwrite(dataset, type, block, place, H5P_DEFAULT, elements));
}

void PreparedFile::add_unwritten(const std::string& name, ElementType type, const Shape& shape) {
  if (dataset_.valid()) check_(H5Dclose(dataset_.release()));
  dataset_ = create_dataset(name, type_of(type), shape);
  set(kFormatAttribute, kPreparedFormat);
}

void PreparedFile::write_rows(int64_t first, int64_t count, const void* elements) {
  const Hdf5Id space(check_(H5Dget_space(dataset_)));
  std::vector<hsize_t> sizes(check_(H5Sget_simple_extent_ndims(space)));
  check_(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  std::vector<hsize_t> start(sizes.size());
  start.front() = first;
  sizes.front() = count;
  write_block(dataset_, Hdf5Id(check_(H5Dget_type(dataset_))), start, sizes, elements);
}

// HDF5 holds small writes back, and only closing their dataset tells whether they failed.
void PreparedFile::return_to(const std::string& name) {
  check_(H5Dclose(dataset_.release()));
  dataset_ = Hdf5Id(check_(H5Dopen2(file_, name.c_str(), H5P_DEFAULT)));
}

void PreparedFile::add_array(const std::string& name, ElementType type, const Shape& shape,
                             const ByteSource& source) {
  add_unwritten(name, type, shape);

  // Blocks run along the outermost axis of which one step fits the buffer.
  size_t axis = shape.size() - 1;
  int64_t step_bytes = type.bytes;
  while (axis > 0 && step_bytes * shape[axis] <= kWrittenBlockBytes) step_bytes *= shape[axis--];
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> count(shape.begin(), shape.end());
  std::fill_n(count.begin(), axis, 1);

  const Hdf5Id stored_type = type_of(type);
  std::vector<std::byte> block;
  Hasher hash;
  for (int64_t offset = 0; offset < element_count(shape) * type.bytes; offset += std::ssize(block)) {
    int64_t step = offset / step_bytes;
    for (size_t outer = axis + 1; outer-- > 0; step /= shape[outer]) start[outer] = step % shape[outer];
    count[axis] = std::min<hsize_t>(kWrittenBlockBytes / step_bytes, shape[axis] - start[axis]);
    block.resize(count[axis] * step_bytes);
    source(offset, block);
    for (auto element = block.begin(); type.swapped && element != block.end(); element += type.bytes)
      std::reverse(element, element + type.bytes);
    hash.add(block);
    write_block(dataset_, stored_type, start, count, block.data());
  }
  set(kContentHashAttribute, hash.hex());
}

void PreparedFile::add_rows(const std::string& name, ElementType type, const Spool& lengths,
                            const Spool& values) {
  constexpr int64_t kLengthBytes = sizeof(int64_t);
  const int64_t rows = lengths.size() / kLengthBytes;
  const Hdf5Id row_type(check_(H5Tvlen_create(type_of(type))));
  dataset_ = create_dataset(name, row_type, {rows});
  set(kFormatAttribute, kPreparedFormat);

  int64_t offset = 0;
  Hasher hash;
  for (int64_t first = 0; first < rows; first += kWrittenBlockRows) {
    std::vector<int64_t> sizes(std::min(kWrittenBlockRows, rows - first));
    lengths.read(first * kLengthBytes, std::as_writable_bytes(std::span(sizes)));
    hash.add(sizes);
    std::vector<std::vector<std::byte>> contents(sizes.size());
    std::vector<hvl_t> block(sizes.size());
    for (size_t row = 0; row < sizes.size(); ++row) {
      contents[row].resize(sizes[row] * type.bytes);
      values.read(offset, contents[row]);
      hash.add(contents[row]);
      offset += std::ssize(contents[row]);
      block[row] = {static_cast<size_t>(sizes[row]), contents[row].data()};
    }
    write_block(dataset_, row_type, {static_cast<hsize_t>(first)}, {block.size()}, block.data());
  }
  set(kContentHashAttribute, hash.hex());
}

void PreparedFile::write_attribute(hid_t object, const char* name, hid_t type, hid_t space,
                                   const void* value) const {
  const Hdf5Id attribute(check_(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT)));
  check_(H5Awrite(attribute, type, value));
}

void PreparedFile::write_texts(hid_t object, const char* name, hid_t space,
                               const std::vector<std::string>& texts) const {
  const Hdf5Id type(check_(H5Tcopy(H5T_C_S1)));
  check_(H5Tset_size(type, H5T_VARIABLE));
  std::vector<const char*> pointers(texts.size());
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  write_attribute(object, name, type, space, static_cast<const void*>(pointers.data()));
}

void PreparedFile::set(const char* attribute, int64_t value) {
  write_attribute(dataset_, attribute, H5T_NATIVE_INT64, Hdf5Id(check_(H5Screate(H5S_SCALAR))), &value);
}

void PreparedFile::set(const char* attribute, const std::vector<int64_t>& values) {
  const hsize_t count = values.size();
  write_attribute(dataset_, attribute, H5T_NATIVE_INT64, Hdf5Id(check_(H5Screate_simple(1, &count, nullptr))),
                  values.data());
}

void PreparedFile::set(const char* attribute, const std::string& value) {
  write_texts(dataset_, attribute, Hdf5Id(check_(H5Screate(H5S_SCALAR))), {value});
}

void PreparedFile::set(const char* attribute, const std::vector<std::string>& values) {
  const hsize_t count = values.size();
  write_texts(dataset_, attribute, Hdf5Id(check_(H5Screate_simple(1, &count, nullptr))), values);
}

void PreparedFile::set_tokenizer(const TokenizerFiles& files, const Tokenizer& tokenizer) {
  set(kTokenizerAttribute, files.identity());
  set(kVocabularyAttribute, tokenizer.vocabulary());
  if (const auto id = tokenizer.end_of_text()) set(kEndOfTextAttribute, *id);
  if (!files.is_bytes() && H5Lexists(file_, kTokenizerGroup, H5P_DEFAULT) == 0) embed(files);
}

void PreparedFile::embed(const TokenizerFiles& files) {
  for (const auto& [name, bytes] : files.contents) {
    const Hdf5Id dataset =
        create_dataset(fmt::format("{}/{}", kTokenizerGroup, name), H5T_STD_U8LE, {std::ssize(bytes)});
    check_(H5Dwrite(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  }
  const Hdf5Id group(check_(H5Gopen2(file_, kTokenizerGroup, H5P_DEFAULT)));
  write_texts(group, kModelTypeAttribute, Hdf5Id(check_(H5Screate(H5S_SCALAR))), {files.model_type});
}

void PreparedFile::finish() {
  check_(H5Dclose(dataset_.release()));
  check_(H5Fclose(file_.release()));
}

}  // namespace lockstep
