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

}  // namespace lockstep
