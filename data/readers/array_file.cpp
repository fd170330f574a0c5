#include <algorithm>
#include <charconv>
#include <cstring>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/array_file.h>

namespace lockstep {
namespace {

constexpr size_t kMaxArrayAxes = 32;  // HDF5's limit
constexpr int64_t kMaxArrayBytes = int64_t{1} << 62;

ArrayHeader with_checked_shape(ArrayHeader header, std::string_view name) {
  if (header.shape.empty() || header.shape.size() > kMaxArrayAxes) {
    fail(Category::data, "{} has {} axes, where 1 to {} were expected", name, header.shape.size(),
         kMaxArrayAxes);
  }
  int64_t bytes = header.type.bytes;
  for (const int64_t size : header.shape) {
    if (size <= 0 || size >= kMaxArrayBytes / bytes) {
      fail(Category::data, "{} has the shape {}, which is {}", name, to_string(header.shape),
           size == 0 ? "empty" : "impossible");
    }
    bytes *= size;
  }
  return header;
}

/// The Python dictionary in an NPY header.
struct NpyDictionary {
  [[noreturn]] void refuse(std::string_view key) const {
    fail(Category::data, "{} has no valid {} in its NPY header {}", name, key, quoted_excerpt(text));
  }

  static std::string_view without_leading(std::string_view rest, std::string_view letters) {
    return rest.substr(std::min(rest.find_first_not_of(letters), rest.size()));
  }

  /// All from the start of a key's value on.
  std::string_view value_of(std::string_view key) const {
    const size_t found = text.find(key);
    if (found == std::string_view::npos) refuse(key);
    const std::string_view rest = without_leading(text.substr(found + key.size()), "'\" ");
    if (!rest.starts_with(':')) refuse(key);
    return without_leading(rest.substr(1), " ");
  }

  ElementType type() const {
    using enum ElementType::Kind;
    const std::string_view value = value_of("descr");
    const std::string_view code = without_leading(value, "'\"<>|=");
    const std::string_view kind = code.substr(0, code.find_first_of("'\""));
    for (const std::string_view known :
         {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"}) {
      if (kind != known) continue;
      const int64_t bytes = kind[1] - '0';
      return {kind[0] == 'f'   ? floating
              : kind[0] == 'i' ? signed_integer
                               : unsigned_integer,
              bytes, bytes > 1 && value[1] == '>'};
    }
    fail(Category::data,
         "{} holds {}, where integers, floats or booleans were expected\nConvert it with NumPy's astype.",
         name,
         value.starts_with('[')  ? "records"
         : kind.starts_with('O') ? "pickled Python objects"
                                 : "the type " + quoted_excerpt(kind));
  }

  bool column_major() const {
    const std::string_view value = value_of("fortran_order");
    if (!value.starts_with("True") && !value.starts_with("False")) refuse("fortran_order");
    return value.starts_with("True");
  }

  Shape shape() const {
    std::string_view rest = value_of("shape");
    if (!rest.starts_with('(')) refuse("shape");
    Shape sizes;
    // Python 2 wrote an L after each size.
    for (rest = without_leading(rest.substr(1), " "); !rest.starts_with(')');
         rest = without_leading(rest, "L, ")) {
      const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), sizes.emplace_back());
      if (error != std::errc{}) refuse("shape");
      rest.remove_prefix(end - rest.data());
    }
    return sizes;
  }

  std::string_view text;
  std::string_view name;
};

constexpr int64_t kTransposedBlockBytes = int64_t{16} << 20;

void read_stored_elements(InputStream& input, const ArrayHeader& header,
                          const std::function<void(std::string_view)>& take) {
  input.take(header.header_bytes);
  int64_t done = 0;
  std::string piece;
  while (done < header.data_bytes() && !input.ahead().empty()) {
    const std::string_view more = input.take(header.data_bytes() - done);
    done += std::ssize(more);
    piece += more;
    const size_t whole = piece.size() - piece.size() % header.type.bytes;
    take(std::string_view(piece).substr(0, whole));
    piece.erase(0, whole);
  }
  if (done < header.data_bytes()) {
    fail(Category::data,
         "{} has {} bytes of data, but its shape {} needs {}\nWas it copied or downloaded in full?",
         input.name(), done, to_string(header.shape), header.data_bytes());
  }
  if (!input.ahead().empty()) {
    fail(Category::data, "{} goes on after the {} bytes of its shape {}", input.name(), done,
         to_string(header.shape));
  }
}

// Where a row's element lies among the columns, whose first axis varies fastest.
int64_t stored_column_of(int64_t element, const Shape& shape) {
  int64_t column = 0;
  for (size_t axis = shape.size() - 1; axis > 0; element /= shape[axis--])
    column = column * shape[axis] + element % shape[axis];
  return column;
}

void read_transposed(const Spool& columns, const ArrayHeader& header,
                     const std::function<void(std::string_view)>& take) {
  const int64_t rows = header.shape.front();
  const int64_t bytes = header.type.bytes;
  const int64_t width = element_count(header.shape) / rows;
  const int64_t block_rows = std::max<int64_t>(kTransposedBlockBytes / (width * bytes), 1);
  for (int64_t first = 0; first < rows; first += block_rows) {
    const int64_t count = std::min(block_rows, rows - first);
    std::string block(count * width * bytes, '\0');
    std::vector<std::byte> column(count * bytes);
    for (int64_t element = 0; element < width; ++element) {
      columns.read((stored_column_of(element, header.shape) * rows + first) * bytes, column);
      for (int64_t row = 0; row < count; ++row)
        std::memcpy(&block[(row * width + element) * bytes], &column[row * bytes], bytes);
    }
    take(block);
  }
}

}  // namespace

// Two zeros, the type, the number of axes, and each size as a big-endian uint32. Elements are big-endian too.
ArrayHeader parse_idx_header(std::string_view bytes, std::string_view name) {
  using enum ElementType::Kind;
  if (bytes.size() < 4 || bytes[0] != 0 || bytes[1] != 0) {
    fail(Category::data, "{} is not an IDX file: it starts with {}", name,
         quoted_excerpt(bytes.substr(0, 8)));
  }
  const auto byte = [&](size_t index) { return static_cast<uint8_t>(bytes[index]); };
  ArrayHeader header{.header_bytes = 4 + size_t{4} * byte(3)};
  switch (byte(2)) {
    case 0x08:
      header.type = {unsigned_integer, 1};
      break;
    case 0x09:
      header.type = {signed_integer, 1};
      break;
    case 0x0B:
      header.type = {signed_integer, 2, true};
      break;
    case 0x0C:
      header.type = {signed_integer, 4, true};
      break;
    case 0x0D:
      header.type = {floating, 4, true};
      break;
    case 0x0E:
      header.type = {floating, 8, true};
      break;
    default:
      fail(Category::data, "{} is not an IDX file: no type has the code {}", name, byte(2));
  }
  if (bytes.size() < header.header_bytes) fail(Category::data, "{} ends inside its IDX header", name);
  header.shape.resize(byte(3));
  for (size_t index = 4; index < header.header_bytes; ++index) {
    int64_t& size = header.shape[index / 4 - 1];
    size = size << 8 | byte(index);
  }
  return with_checked_shape(std::move(header), name);
}

// A signature, the version in two bytes, the dictionary's little-endian length, and the dictionary.
ArrayHeader parse_npy_header(std::string_view bytes, std::string_view name) {
  if (bytes.size() < 12 || !bytes.starts_with("\x93NUMPY")) {
    fail(Category::data, "{} is not an NPY file: it starts with {}", name,
         quoted_excerpt(bytes.substr(0, 8)));
  }
  const int version = static_cast<uint8_t>(bytes[6]);
  if (version < 1 || version > 3)
    fail(Category::data, "{} has NPY version {}, where 1 to 3 was expected", name, version);
  const size_t start = version == 1 ? 10 : 12;
  size_t length = 0;
  for (size_t index = start; index-- > 8;) length = length << 8 | static_cast<uint8_t>(bytes[index]);
  if (length > bytes.size() - start) {
    fail(Category::data, "{} claims an NPY header of {} bytes, more than the {} that were read", name, length,
         bytes.size() - start);
  }
  const NpyDictionary dictionary{bytes.substr(start, length), name};
  return with_checked_shape(
      {dictionary.type(), dictionary.shape(), dictionary.column_major(), start + length}, name);
}

void read_array_elements(InputStream& input, const ArrayHeader& header, Spool& scratch,
                         const std::function<void(std::string_view)>& take) {
  if (!header.column_major) return read_stored_elements(input, header, take);
  read_stored_elements(input, header, [&](std::string_view piece) { scratch.append(piece); });
  read_transposed(scratch, header, take);
}

void check_token_ids(std::string_view bytes, ElementType type, int64_t vocabulary, const std::string& input,
                     int64_t first) {
  if (type.kind == ElementType::Kind::floating && type.bytes == 2) {
    fail(Category::data, "{} holds float16, which cannot tell token ids apart", input);
  }
  std::vector<int64_t> ids(bytes.size() / type.bytes);
  std::ranges::copy(bytes, reinterpret_cast<char*>(ids.data()));
  if (const auto inexact = widen_in_place(type, ids)) {
    fail(Category::data, "{}, element {}: {} is not a token id", input, first + inexact->index,
         inexact->value);
  }
  const auto outside = std::ranges::find_if(ids, [&](int64_t id) { return id < 0 || id >= vocabulary; });
  if (outside == ids.end()) return;
  fail(Category::data, "{}, element {}: token {} is outside the vocabulary of {}", input,
       first + (outside - ids.begin()), *outside, vocabulary);
}

}  // namespace lockstep
