#include <nlohmann/json.hpp>

#include <lockstep/core/error.h>
#include <lockstep/data/json_records.h>
#include <lockstep/data/utf8.h>

namespace lockstep {
namespace {

// Copying and printing JSON recurse.
constexpr int kMaxRecordDepth = 100;

bool is_json_space(int byte) {
  return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

// The library's message also has its own line number, and all that it last read.
std::string cause_of(const JsonRecord::exception& error) {
  std::string_view cause = error.what();
  cause = cause.substr(0, cause.find("; last read"));
  const size_t dash = cause.find(" - ");
  return terminal_safe(cause.substr(dash == std::string_view::npos ? cause.find(']') + 2 : dash + 3, 200));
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
    record = JsonRecord::parse(text_);
  } catch (const JsonRecord::parse_error& error) {
    const std::string rest = text_.substr(std::min(error.byte - 1, text_.size()));
    refuse(fmt::format("it is not valid JSON {}: {}",
                       rest.empty() ? "at its end" : "at " + quoted_excerpt(rest), cause_of(error)));
  } catch (const JsonRecord::exception& error) {
    refuse("it is not valid JSON: " + cause_of(error));
  }
  return true;
}

bool JsonRecords::find_object() {
  for (;; input_.get()) {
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
      const std::string_view rest = input_.ahead();
      refuse(fmt::format("found {}, where a JSON object was expected",
                         quoted_excerpt(rest.substr(0, rest.find('\n')))));
    }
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
