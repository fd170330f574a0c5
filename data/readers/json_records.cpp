#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/json_parser.h>
#include <lockstep/data/readers/json_records.h>

namespace lockstep {
namespace {

// Copying and printing JSON recurse.
constexpr int kMaxRecordDepth = 100;

bool is_json_space(int byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

}  // namespace

JsonRecords::JsonRecords(InputStream& input) : input_(input) {
  input_.begin_text();
}

bool JsonRecords::next(JsonRecord& record) {
  if (!find_object()) return false;
  cut_out_object();
  if (const size_t valid = valid_utf8_bytes(text_); valid < text_.size()) {
    refuse(fmt::format("it is not UTF-8 from {} on", quoted_excerpt(text_.substr(valid))));
  }
  try {
    record = parse_record(text_);
  } catch (const Error& error) {
    refuse(error.message);
  }
  return true;
}

bool JsonRecords::find_object() {
  while (true) {
    line_ = input_.line();
    const int byte = input_.peek();
    if (byte == '{') return true;
    if (byte == InputStream::kEnd) {
      if (in_array_) refuse("the file ends before its array does\nWas it copied or downloaded in full?");
      return false;
    }
    if (byte == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else if (byte != ',' && !is_json_space(byte)) {
      std::string rest;
      while (rest.size() < InputStream::kByteOrderMark.size() && input_.peek() != InputStream::kEnd)
        rest += input_.take(1);
      if (rest == InputStream::kByteOrderMark) continue;  // where `cat` has joined two files
      rest += input_.ahead();
      refuse(fmt::format("found {}, where a JSON object was expected",
                         quoted_excerpt(rest.substr(0, rest.find('\n')))));
    }
    input_.get();
  }
}

// A broken record must not swallow the rest of the file, so this also stops where no valid one can go on.
void JsonRecords::cut_out_object() {
  text_.clear();
  bool in_string = false;
  bool escaped = false;
  bool value_is_due = true;
  int depth = 0;
  do {
    const int byte = input_.get();
    if (byte == InputStream::kEnd || (in_string ? byte == '\n' : byte == '{' && !value_is_due)) return;
    text_ += static_cast<char>(byte);
    if (in_string) {
      in_string = escaped || byte != '"';
      escaped = !escaped && byte == '\\';
    } else if (!is_json_space(byte)) {
      in_string = byte == '"';
      value_is_due = byte == ':' || byte == ',' || byte == '[';
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      if (depth > kMaxRecordDepth) refuse(fmt::format("it nests more than {} levels deep", kMaxRecordDepth));
    }
  } while (depth > 0);
}

std::string JsonRecords::where() const {
  return fmt::format("{}, line {}", input_.name(), line_);
}

void JsonRecords::refuse(std::string_view problem) const {
  fail(Category::data, "{}: {}", where(), problem);
}

std::string quoted_keys(const JsonRecord& object) {
  constexpr int kShownKeys = 12;
  std::string keys;
  int shown = 0;
  for (const auto& item : object.items()) {
    if (shown++ == kShownKeys) return keys + " and more";
    keys += (keys.empty() ? "" : ", ") + quoted_excerpt(item.key());
  }
  return keys.empty() ? "no keys" : keys;
}

}  // namespace lockstep
