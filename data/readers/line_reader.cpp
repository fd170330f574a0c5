#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/line_reader.h>

namespace lockstep {

bool LineReader::next(std::string& line) {
  line.clear();
  if (!input_.append_line(line, kMaxLineBytes)) return false;
  ++line_;
  line.erase(line.find_last_not_of("\r\n") + 1);
  if (line.size() > kMaxLineBytes) {
    fail(Category::data, "{}: the line is longer than {} MiB, where one text was expected", where(),
         kMaxLineBytes >> 20);
  }
  if (valid_utf8_bytes(line) < line.size()) refuse_encoding(line, where());
  return true;
}

std::string LineReader::where() const {
  return input_.where(line_);
}

void refuse_encoding(std::string_view text, std::string_view place) {
  fail(Category::data, "{}: the text is not UTF-8 from {} on\n`iconv -f ENCODING -t UTF-8` converts it.",
       place, quoted_excerpt(text.substr(valid_utf8_bytes(text))));
}

}  // namespace lockstep
