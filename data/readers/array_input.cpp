#include <algorithm>
#include <cstring>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/data/readers/array_input.h>

namespace lockstep {
namespace {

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

void read_array_elements(InputStream& input, const ArrayHeader& header, Spool& scratch,
                         const std::function<void(std::string_view)>& take) {
  if (!header.column_major) return read_stored_elements(input, header, take);
  read_stored_elements(input, header, [&](std::string_view piece) { scratch.append(piece); });
  read_transposed(scratch, header, take);
}

}  // namespace lockstep
