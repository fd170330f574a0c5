#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/json_records.h>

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

class RecordBuilder final : public JsonRecord::json_sax_t {
 public:
  explicit RecordBuilder(std::string_view text) : text_(text) {}

  JsonRecord take_result() { return std::move(items_.front().second); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& value) override { return add(std::move(value)); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }

  bool key(std::string& name) override {
    key_ = std::move(name);
    return true;
  }

  bool end_object() override {
    std::vector<std::string_view> keys;
    keys.reserve(open_items().size());
    for (const Item& item : open_items()) keys.emplace_back(item.first);
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end())
      fail(Category::data, "an object has the key {} twice\nKeep one of its values.", quoted_excerpt(*twice));
    return close(JsonRecord::object_t(std::move_iterator(open_items().begin()),
                                      std::move_iterator(open_items().end())));
  }

  bool end_array() override {
    JsonRecord::array_t values;
    values.reserve(open_items().size());
    for (Item& item : open_items()) values.push_back(std::move(item.second));
    return close(std::move(values));
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const JsonRecord::exception& error) override {
    const std::string_view rest = text_.substr(std::min(position - 1, text_.size()));
    fail(Category::data, "it is not valid JSON {}: {}",
         rest.empty() ? "at its end" : "at " + quoted_excerpt(rest), cause_of(error));
  }

 private:
  using Item = std::pair<std::string, JsonRecord>;

  std::span<Item> open_items() { return std::span(items_).subspan(starts_.back()); }

  bool add(JsonRecord value) {
    items_.emplace_back(std::exchange(key_, {}), std::move(value));
    return true;
  }

  bool open() {
    starts_.push_back(items_.size() + 1);
    return add(nullptr);
  }

  bool close(JsonRecord whole) {
    items_.resize(starts_.back());
    starts_.pop_back();
    items_.back().second = std::move(whole);
    return true;
  }

  std::string_view text_;
  std::string key_;
  std::vector<Item> items_;     // each open object or array, followed by what it has so far
  std::vector<size_t> starts_;  // where the items of each begin
};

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
  return input_.where(line_);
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

JsonRecord parse_record(std::string_view text) {
  RecordBuilder builder(text);
  JsonRecord::sax_parse(text, &builder);
  return builder.take_result();
}

}  // namespace lockstep
