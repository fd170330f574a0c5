#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/data/files/input_stream.h>

namespace lockstep {

/// Keys keep their order, which shows in a chat template's rendering of tools.
using JsonRecord = nlohmann::ordered_json;

/// Reads the objects of a file one at a time: one on each line, spread over lines, or in one large array.
class JsonRecords {
 public:
  explicit JsonRecords(InputStream& input);

  /// Whether there was one more.
  bool next(JsonRecord& record);

  /// "chats.jsonl, line 7", for the last record.
  std::string where() const;

  /// Throws a `data` error about the last record.
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  bool find_object();
  void cut_out_object();

  InputStream& input_;
  std::string text_;
  int64_t line_ = 1;
  bool in_array_ = false;
};

/// The first few keys of an object, quoted for a message.
std::string quoted_keys(const JsonRecord& object);

/// As JsonRecord::parse, which compares each key of an object with all before it and so takes quadratic time.
/// It throws a `data` error, without a place, for bad syntax and for a key that an object has twice.
JsonRecord parse_record(std::string_view text);

}  // namespace lockstep
