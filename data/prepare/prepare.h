#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/tokenizer/tokenizer_files.h>

// The work of `lockstep prepare`. Inputs may be gzip, and are read once, in bounded memory. Each output
// appears whole or not at all, in a folder that is made if need be.
namespace lockstep {

struct PrepareOptions {
  std::filesystem::path eval_output;  ///< Where held-out data goes. Empty holds out none.
  double eval_fraction = 0.1;
  TokenizerFiles tokenizer;           ///< Without files, text is taken as bytes.
  std::string field;                  ///< The key of a JSON record's text or messages, if not the usual one.
  std::vector<std::string> datasets;  ///< For tables and arrays: one name for all inputs, or one for each.
  std::function<void(int64_t done, int64_t total)> on_progress;  ///< In bytes of input.
};

struct CsvOptions {
  std::string label;                 ///< A column's name, or its number from 1, or from -1 for the last.
  std::vector<std::string> ignored;  ///< Columns, given in the same way.
  std::vector<std::string>
      classes;         ///< The labels that stand for 0, 1, ...; by default text labels are sorted.
  char delimiter = 0;  ///< By default, the one that the first row has.
  std::optional<bool> has_header;  ///< By default, whether the first row has anything but numbers.
  int64_t skipped_lines = 0;
  bool decimal_comma = false;
  /// If not, a quote is like any letter. By default fields may be quoted, but not so that they seem to hold
  /// rows.
  std::optional<bool> has_quotes;
};

/// Each field is a JSON record's key, or a column as in CsvOptions. Empty ones are not read.
struct SentenceOptions {
  std::string text;                   ///< By default `text`.
  std::string second;                 ///< A second segment, joined to the first in its row.
  std::string pair;                   ///< A second text, in a row of its own.
  std::optional<std::string> prompt;  ///< Goes before `text` and `pair`.
  std::optional<int64_t> max_length;
};

struct PreparedOutput {
  int64_t count = 0;    ///< Of tokens, chats or rows.
  std::string summary;  ///< "1200 tokens".
};

struct Prepared {
  PreparedOutput train;
  PreparedOutput eval;
};

using InputPaths = std::vector<std::filesystem::path>;

/// Text files and JSONL, as the stream /tokens. Each file or record is a document, and ends with the
/// tokenizer's end-of-text token if it has one.
Prepared prepare_text(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options = {});

/// JSONL chats, as the variable-length rows of /tokens and /loss_mask.
Prepared prepare_chat(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options);

/// Lines, JSON records or a table's rows, as an encoder's variable-length rows of /tokens. Labels and the
/// form of tables are those of `csv`.
Prepared prepare_sentences(const InputPaths& inputs, const std::filesystem::path& output,
                           const PrepareOptions& options, const SentenceOptions& sentences,
                           const CsvOptions& csv);

/// Tables of numbers, as /inputs and /labels.
Prepared prepare_csv(const InputPaths& inputs, const std::filesystem::path& output,
                     const PrepareOptions& options, const CsvOptions& csv);

enum class ArrayFormat { idx, npy };

/// Arrays of numbers. Unless the options name datasets, the first is /inputs and the second /labels.
Prepared prepare_arrays(ArrayFormat format, const InputPaths& inputs, const std::filesystem::path& output,
                        const PrepareOptions& options = {});

}  // namespace lockstep
