#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include <lockstep/data/readers/json_records.h>

namespace lockstep {

/// The value of the first of these keys that is not null. Data sets exported from tables give every record
/// every key, and null where it has no value.
const JsonRecord* first_value_of(const JsonRecord& object, std::initializer_list<const char*> keys);

/// Whether it is null, or an empty text, list or object.
bool is_blank_value(const JsonRecord& value);

/// Reads a message, or another piece of a chat's record, in any of the usual spellings.
class ChatPiece {
 public:
  /// `name`, such as "message 3", is for the problems, which are reported through `source`.
  ChatPiece(const JsonRecord& value, std::string name, const JsonRecords& source);

  /// In transformers' spelling. Keys without a known meaning are left for the template.
  JsonRecord message() const;

  /// A string, or a list of parts.
  std::string text() const;

  /// A list of objects, which may be JSON in a string.
  JsonRecord objects() const;

  /// Whether none of its keys, such as `weight`, excludes it from the loss.
  bool carries_loss() const;

  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  std::string role_of(const JsonRecord& role) const;
  std::string words_of(const JsonRecord& part) const;
  void add_content(const JsonRecord& content, JsonRecord& message) const;
  JsonRecord calls() const;

  const JsonRecord& value_;
  std::string name_;
  const JsonRecords& source_;
};

}  // namespace lockstep
