#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/readers/csv_reader.h>

namespace lockstep {

/// Each field is a JSON record's key, or a column as in CsvOptions. Empty ones are not read.
struct SentenceOptions {
  std::string text;      ///< By default `text`.
  std::string second;    ///< A second segment, joined to the first in its row.
  std::string pair;      ///< A second text, in a row of its own.
  std::string negative;  ///< A third text, which looks like the pair but does not belong with the first.
  std::optional<std::string> prompt;  ///< Goes before `text`, `pair` and `negative`.
  std::optional<int64_t> max_length;
};

/// Reads the samples of an input of `lockstep prepare sentences`: its lines, JSON records or rows.
class SentenceReader {
 public:
  enum Field { kText, kSecond, kPair, kNegative, kLabel, kFields };

  /// One string for each field, which is empty for a field that is not read.
  using Fields = std::array<std::string, kFields>;

  /// The key or column of each field.
  static Fields names_of(const SentenceOptions& sentences, const CsvOptions& csv);

  /// The input's name tells its kind. Under any other name it is plain text, unless a field is asked for.
  static std::unique_ptr<SentenceReader> open(InputStream& input, const SentenceOptions& sentences,
                                              const CsvOptions& csv);

  virtual ~SentenceReader() = default;

  /// Whether there was one more sample. Its fields are UTF-8.
  virtual bool next(Fields& values) = 0;

  /// "reviews.csv, line 7", for the last sample.
  virtual std::string where() const = 0;
};

/// The command's option that names each field.
inline constexpr std::array<const char*, SentenceReader::kFields> kSentenceFieldOptions = {
    "--text", "--second", "--pair", "--negative", "--label"};

}  // namespace lockstep
